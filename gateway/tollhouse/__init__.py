"""Tollhouse stands between agents and their tools. Five terms carry the design:

An *agent* makes a *call* to a *tool* of a *server*. The policy gives a *decision*: allow, deny, or ask, which needs
a person's *approval*. The call must then fit every *limit*, and its *record* is committed before it is forwarded.

`calls.pipeline` is that path, top to bottom. `gateway` wires the parts together. Each folder has one concern.
"""

__version__ = "0.1.0"
