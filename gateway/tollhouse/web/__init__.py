"""All that is served over HTTP: `front` guards every request, then `/mcp` goes to the endpoint and the rest to the
API and the console, which are thin callers of the same services as the CLI."""
