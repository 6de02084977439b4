"""Who is calling. Every credential, from an agent's bearer token to a browser's cookie, is a row of `tokens`."""
