"""The tables as they are now. A change here needs a migration, and `REVISION` names the newest.

Times are seconds since the epoch. Money is decimal text. Text that an agent or a server chose is stored inside
JSON, which escapes the NUL that PostgreSQL refuses.
"""

from typing import Any

from sqlalchemy import BigInteger, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

REVISION = "0001"
metadata = MetaData()
Serial = BigInteger().with_variant(Integer, "sqlite")


def key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True)


def required(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


def optional(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind)


# One counter for each kind of thing that gateways keep in memory. Whoever changes such a thing raises its counter.
changes = Table("changes", metadata, key("topic"), required("value", BigInteger))

facts = Table("facts", metadata, key("name"), required("value"))

# The end of each audit chain.
writers = Table("writers", metadata, key("id"), required("seq", BigInteger), required("head"))

audit = Table(
    "audit",
    metadata,
    key("id", Serial),
    required("writer"),
    required("seq", BigInteger),
    required("body"),
    optional("arguments"),
    required("hash"),
    Index("audit_chain", "writer", "seq", unique=True),
)

tokens = Table(
    "tokens",
    metadata,
    key("id"),
    required("digest"),
    required("kind"),  # agent, admin, approver or metrics
    required("form"),  # bearer, link (one sign-in) or cookie
    required("name"),
    required("user"),
    required("created", Double),
    optional("expires", Double),
    optional("revoked", Double),
    Index("tokens_digest", "digest", unique=True),
)

secrets = Table("secrets", metadata, key("name"), required("value", LargeBinary), required("updated", Double))

# The gateway's OAuth tokens for servers. `refreshing` is when a claim to refresh them lapses.
logins = Table(
    "logins",
    metadata,
    key("server"),
    required("audience"),
    required("value", LargeBinary),  # Encrypted.
    required("serial", BigInteger),
    optional("refreshing", Double),
    required("updated", Double),
)

approvals = Table(
    "approvals",
    metadata,
    key("id"),
    required("call_key"),
    optional("open_key"),  # The call's key again, for as long as this approval answers that call.
    required("agent"),
    required("user"),
    required("status"),
    required("terms"),  # JSON: the tool, its fingerprint, the cost and the reasons to ask.
    required("arguments", LargeBinary),  # Encrypted.
    required("size", BigInteger),
    required("created", Double),
    required("expires", Double),
    required("changed", BigInteger),  # The `approvals` counter at its last change.
    optional("decided", Double),
    optional("approver"),
    optional("note"),  # JSON
    optional("call_id"),
    optional("outcome"),
    Index("approvals_open", "open_key", unique=True),
    Index("approvals_status", "status", "id"),
    Index("approvals_owner", "agent", "user", "status"),
    Index("approvals_changed", "changed"),
)

# `calls` and `spend` are the sums of the counter's charges.
counters = Table(
    "counters",
    metadata,
    key("key"),
    required("name"),
    required("calls", BigInteger),
    required("spend"),
    required("running", BigInteger),
    required("latest", BigInteger),
)

charges = Table(
    "charges",
    metadata,
    key("counter"),
    key("at", BigInteger),  # Microseconds.
    required("calls", BigInteger),
    required("spend"),
    sqlite_with_rowid=False,
)

# Calls that were admitted and have no outcome yet.
running = Table("running", metadata, key("call_id"), required("writer"), required("ticket"), sqlite_with_rowid=False)

sessions = Table(
    "sessions",
    metadata,
    key("digest"),
    required("agent"),
    required("user"),
    required("state"),
    required("seen", Double),
    Index("sessions_owner", "agent", "user", "seen"),
)

listings = Table("listings", metadata, key("server"), required("fingerprint"), required("body"))

pins = Table(
    "pins",
    metadata,
    key("server"),
    key("item"),  # JSON: a tool's name, or null for the server's instructions.
    optional("digest"),
    optional("definition"),
    optional("offered_digest"),
    optional("offered"),
)

taints = Table(
    "taints",
    metadata,
    key("agent"),
    key("user"),
    required("since", Double),
    required("until", Double),
    required("source"),
)
