"""The edges of Tollhouse: how bytes and processes become MCP messages.

Nothing here decides anything. `jsonio`, `framing` and `wire` are the vocabulary of the protocol, `servers` reaches
real MCP servers and `sandbox` confines them, `notify` reaches people, `clients` reads agents' config files, and
`bridge` runs on the agent's side. This package is internal.
"""
