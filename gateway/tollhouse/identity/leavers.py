"""Ending all that one user holds."""

from sqlalchemy import delete

from tollhouse.approvals.ledger import void_involving
from tollhouse.audit.actor import Actor
from tollhouse.identity import tokens
from tollhouse.logins.stored import forget_user
from tollhouse.oauth.clients import end_clients
from tollhouse.store import schema
from tollhouse.store.transaction import Transaction
from tollhouse_adapters.jsonio import Json


def revoke_user(tx: Transaction, actor: Actor, user: str) -> Json:
    """Returns how many of each kind were ended. The provider's JWTs cannot be counted: the store never sees them."""
    tokens.check_names(user)
    row = schema.tokens.c
    held = (row.user == user) | ((row.name == user) & row.kind.not_in(("agent", "metrics")))
    ended = {
        "tokens": tokens.end(tx, held),
        "consents": tokens.end_consents(tx, schema.consents.c.user == user),
        "clients": end_clients(tx, schema.clients.c.user == user),
        "servers": forget_user(tx, actor, user),
        "approvals": void_involving(tx, user),
    }
    tx.db.execute(delete(schema.sign_ins).filter_by(user=user))
    tx.put(schema.revoked_users, user=user, at=tx.now)
    actor.did(tx, "user.revoke", user=user, ended=ended)
    return {"user": user, **ended}
