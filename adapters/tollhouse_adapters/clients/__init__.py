"""Agent clients' config files. Nothing in them is expanded, evaluated or run.

- `source` turns a file's bytes into text, and `jsonc` and `toml` turn that into a `Tree`: values with their lines.
- `dialects` says how the clients differ, and which one a file belongs to.
- `servers.read_servers` gives every MCP server in a client's file as an `Entry`, in one shape for all of them.
- `harness` reads DeepSeek Harness presets, which list plug-ins and not only servers.
"""
