"""Making, finding and revoking tokens. Only a token's SHA-256 is stored: with 256 random bits, that is enough."""

import secrets
from typing import Literal

from sqlalchemy import Connection, delete, or_, select, update

from tollhouse.audit.actor import Actor
from tollhouse.errors import NotFound, TollhouseError
from tollhouse.identity.caller import Caller, Kind
from tollhouse.store.schema import changes, tokens
from tollhouse.store.transaction import Transaction
from tollhouse.text import digest, new_id, timestamp
from tollhouse_adapters.jsonio import Json

Form = Literal["bearer", "link", "cookie"]
LINK_LIFETIME = 15 * 60
SIGN_IN_LIFETIME = 30 * 86400
_PREFIXES = {
    "agent": "tha",
    "admin": "thx",
    "approver": "thp",
    "auditor": "thd",
    "user": "thu",
    "metrics": "thm",
    "link": "thl",
    "cookie": "thc",
}


def create(
    tx: Transaction,
    actor: Actor,
    kind: Kind,
    name: str,
    *,
    user: str = "",
    lifetime: float | None = None,
    form: Form = "bearer",
) -> tuple[str, str]:
    """Returns the token's id, and the token, which nothing keeps."""
    if not name or len(name) > 200 or len(user) > 200 or not (name + user).isprintable():
        raise TollhouseError("A name has 1 to 200 printable characters.")
    id, token = new_id("tok"), f"{_PREFIXES[kind if form == 'bearer' else form]}_{secrets.token_urlsafe(32)}"
    expires = None if lifetime is None else tx.now + lifetime
    row = {"kind": kind, "form": form, "name": name, "user": user}
    tx.db.execute(tokens.insert().values(id=id, digest=digest(token.encode()), created=tx.now, expires=expires, **row))
    action = {"bearer": "token.create", "link": "login.create", "cookie": "login.use"}[form]
    actor.did(tx, action, token=id, kind=kind, name=name, user=user, expires=expires and timestamp(expires))
    return id, token


def find(db: Connection, token_digest: str, form: Form) -> Caller | None:
    """The holder of a token that is not revoked. It may have expired."""
    # One statement, so that the row and the counter are of the same moment.
    version = select(changes.c.value).where(changes.c.topic == "access").scalar_subquery().label("version")
    query = select(tokens, version).where(tokens.c.digest == token_digest, tokens.c.form == form)
    row = db.execute(query.where(tokens.c.revoked.is_(None))).first()
    return Caller(row.id, row.kind, row.name, row.user, row.expires, row.version) if row else None


def is_live(db: Connection, token_id: str) -> bool:
    return (
        db.execute(select(tokens.c.id).where(tokens.c.id == token_id, tokens.c.revoked.is_(None))).first() is not None
    )


def still_valid(tx: Transaction, caller: Caller) -> bool:
    """The check inside an admission. It costs a statement only if some token was revoked since the last check."""
    if caller.expires is not None and caller.expires <= tx.now:
        return False
    return caller.checked == tx.version("access") or is_live(tx.db, caller.token_id)


def revoke(tx: Transaction, actor: Actor, which: str) -> Json:
    """`which` is a token's id, or the token itself: whoever finds a leaked one does not know its id."""
    chosen = or_(tokens.c.id == which, tokens.c.digest == digest(which.encode()))
    row = tx.db.execute(select(tokens).where(chosen)).first()
    if row is None:
        raise NotFound("There is no such token. `tollhouse token list` shows their ids.")
    if row.revoked is None:
        tx.db.execute(update(tokens).where(tokens.c.id == row.id).values(revoked=tx.now))
        tx.bump("access")
        actor.did(tx, "token.revoke", token=row.id, kind=row.kind, name=row.name)
    return {"id": row.id, "kind": row.kind, "name": row.name}


def sign_in_link(tx: Transaction, actor: Actor, kind: Kind, name: str, base_url: str) -> str:
    return f"{base_url}/login?code={create(tx, actor, kind, name, lifetime=LINK_LIFETIME, form='link')[1]}"


def redeem_link(tx: Transaction, code: str, details: Json) -> str | None:
    """Trade a sign-in link for a cookie. Of two who race for one link, one wins."""
    unused = delete(tokens).where(
        tokens.c.digest == digest(code.encode()),
        tokens.c.form == "link",
        tokens.c.revoked.is_(None),
        tokens.c.expires > tx.now,
    )
    link = tx.db.execute(unused.returning(tokens.c.kind, tokens.c.name)).first()
    if link is None:
        return None
    actor = Actor(link.name, "console", details)
    return create(tx, actor, link.kind, link.name, lifetime=SIGN_IN_LIFETIME, form="cookie")[1]


def anyone_signed_in(db: Connection) -> bool:
    return db.execute(select(tokens.c.id).where(tokens.c.form == "cookie").limit(1)).first() is not None


def listing(db: Connection, now: float) -> list[Json]:
    return [
        {
            "id": row.id,
            "kind": row.kind,
            "form": row.form,
            "name": row.name,
            "user": row.user,
            "status": "revoked" if row.revoked else "expired" if row.expires and row.expires <= now else "active",
            "created": timestamp(row.created),
            "expires": row.expires and timestamp(row.expires),
        }
        for row in db.execute(select(tokens).order_by(tokens.c.id))
    ]
