"""Confining a stdio server with bubblewrap.

A `spec` says what the server may touch. Its `runtime` is what its program needs in order to run, and the `layout` turns
both into mounts. The keeper starts the `cell`, whose network holds only sockets that the gateway's `egress` proxy
answers for the listed `hosts`. An `npx` or `uvx` server is first installed, in a sandbox of its own (`packages`).
`transport` ties these together, and `hints` says what to add when a server fails.
"""
