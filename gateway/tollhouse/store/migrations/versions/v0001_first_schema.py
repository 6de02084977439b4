"""The first schema."""

from alembic import op
from sqlalchemy import BigInteger, Double, Index, LargeBinary

from tollhouse.store.schema import Serial, key, optional, required, sparse

revision = "0001"
down_revision = None


def upgrade() -> None:
    changes = op.create_table("changes", key("topic"), required("value", BigInteger))
    op.create_table("facts", key("name"), required("value"))
    op.create_table("writers", key("id"), required("seq", BigInteger), required("head"))
    op.create_table(
        "audit",
        key("id", Serial),
        required("writer"),
        required("seq", BigInteger),
        required("body"),
        optional("arguments"),
        required("hash"),
        Index("audit_chain", "writer", "seq", unique=True),
    )
    op.create_table(
        "tokens",
        key("id"),
        required("digest"),
        required("kind"),
        required("form"),
        required("name"),
        required("user"),
        required("created", Double),
        optional("expires", Double),
        optional("revoked", Double),
        optional("client"),
        optional("audience"),
        optional("consent"),
        optional("sign_in"),
        optional("used", Double),
        Index("tokens_digest", "digest", unique=True),
        Index("tokens_client", "client", "consent", "expires"),
    )
    op.create_table(
        "clients",
        key("id"),
        required("origin"),
        required("settings"),
        optional("secret"),
        optional("agent"),
        required("user"),
        required("created", Double),
        optional("trusted", Double),
        optional("revoked", Double),
        Index("clients_trusted", "trusted", "created"),
    )
    op.create_table(
        "consents",
        key("id"),
        required("client"),
        required("agent"),
        required("user"),
        required("role"),
        optional("sign_in"),
        required("terms"),
        required("code"),
        optional("family"),
        optional("refresh"),
        required("replaced"),
        required("created", Double),
        required("expires", Double),
        optional("revoked", Double),
        optional("used", Double),
        Index("consents_code", "code", unique=True),
        Index("consents_family", "family", unique=True),
        Index("consents_user", "user"),
    )
    op.create_table(
        "sign_ins",
        key("id"),
        required("issuer"),
        required("subject"),
        required("user"),
        required("groups"),
        optional("refresh", LargeBinary),
        required("checked", Double),
        optional("checking", Double),
        required("created", Double),
        required("expires", Double),
    )
    op.create_table("revoked_users", key("user"), required("at", Double))
    op.create_table("assertions", key("digest"), required("expires", Double))
    op.create_table("secrets", key("name"), required("value", LargeBinary), required("updated", Double))
    op.create_table(
        "logins",
        key("server"),
        required("audience"),
        required("value", LargeBinary),
        required("serial", BigInteger),
        optional("refreshing", Double),
        required("updated", Double),
    )
    op.create_table(
        "approvals",
        key("id"),
        required("call_key"),
        optional("open_key"),
        required("agent"),
        required("user"),
        required("status"),
        required("terms"),
        required("arguments", LargeBinary),
        required("size", BigInteger),
        required("created", Double),
        required("expires", Double),
        required("changed", BigInteger),
        optional("decided", Double),
        optional("approver"),
        optional("note"),
        optional("call_id"),
        optional("outcome"),
        required("audience"),
        required("votes"),
        optional("used", Double),
        optional("edited", LargeBinary),
        optional("file", LargeBinary),
        Index("approvals_audience", "status", "audience", "expires", "id"),
        Index("approvals_open", "open_key", unique=True),
        Index("approvals_status", "status", "id"),
        Index("approvals_owner", "agent", "user", "status"),
        Index("approvals_changed", "changed"),
    )
    op.create_table(
        "grants",
        key("id"),
        required("agent"),
        required("user"),
        required("tool"),
        required("terms"),
        required("audience"),
        required("approver"),
        required("calls", BigInteger),
        required("used", BigInteger),
        required("created", Double),
        required("expires", Double),
        optional("revoked", Double),
        Index("grants_owner", "agent", "user", "expires"),
    )
    op.create_table(
        "counters",
        key("key"),
        required("name"),
        required("calls", BigInteger),
        required("spend"),
        required("running", BigInteger),
        required("latest", BigInteger),
    )
    op.create_table(
        "charges",
        key("counter"),
        key("at", BigInteger),
        required("calls", BigInteger),
        required("spend"),
        sqlite_with_rowid=False,
    )
    op.create_table("running", key("call_id"), required("writer"), required("ticket"), sqlite_with_rowid=False)
    op.create_table(
        "notices",
        key("channel"),
        key("id"),
        required("body"),
        required("created", Double),
        required("due", Double),
        required("attempts", BigInteger),
    )
    op.create_table(
        "activity",
        key("id"),
        required("records"),
        required("stage", BigInteger),
        *map(required, ("outcome", "agent", "user", "server", "tool", "rule", "reason", "arguments")),
        optional("cost"),
        optional("duration", BigInteger),
        optional("approval_id"),
        optional("review", BigInteger),
        *(Index(f"activity_{name}", name, "id") for name in ("agent", "user", "server", "tool", "outcome")),
        *(sparse(f"activity_{name}", name, "id") for name in ("approval_id", "review")),
    )
    op.create_table("activity_cursors", key("writer"), required("seq", BigInteger))
    op.create_table("activity_deciders", key("person"), key("approval_id"))
    op.create_table(
        "activity_figures", key("step", BigInteger), key("start", BigInteger), key("agent"), required("figures")
    )
    op.bulk_insert(changes, [{"topic": "activity", "value": 0}])
    op.create_table(
        "sessions",
        key("digest"),
        required("agent"),
        required("user"),
        required("state"),
        required("seen", Double),
        Index("sessions_owner", "agent", "user", "seen"),
    )
    op.create_table("listings", key("server"), required("fingerprint"), required("body"))
    op.create_table(
        "pins",
        key("server"),
        key("item"),
        optional("digest"),
        optional("definition"),
        optional("offered_digest"),
        optional("offered"),
    )
    op.create_table(
        "taints", key("agent"), key("user"), required("since", Double), required("until", Double), required("source")
    )
    topics = ("access", "approvals", "pins", "probe", "secrets", "taint")
    op.bulk_insert(changes, [{"topic": topic, "value": 0} for topic in topics])
