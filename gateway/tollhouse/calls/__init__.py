"""The one road from an agent to a server. Start with `pipeline`."""
