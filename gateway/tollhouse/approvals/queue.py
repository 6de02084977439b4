"""Approvals as people see them, in the API, the console and the terminal."""

import time
from typing import Any

from sqlalchemy import Connection, Row, func, select

from tollhouse.approvals import ledger
from tollhouse.approvals.ledger import Approval
from tollhouse.audit.actor import Actor
from tollhouse.errors import NotFound, TollhouseError
from tollhouse.secrets.keys import MasterKey
from tollhouse.secrets.redact import Redactor
from tollhouse.store.schema import approvals
from tollhouse.store.transaction import Transaction
from tollhouse.text import timestamp
from tollhouse_adapters import jsonio
from tollhouse_adapters.jsonio import Json

PAGE = 100
MAX_PAGE = 1000
MAX_PAGE_BYTES = 16 * 2**20  # A page ends early after this many bytes of arguments.
MAX_REASON = 2000


class Queue:
    def __init__(self, key: MasterKey, redactor: Redactor) -> None:
        self._key, self._redactor = key, redactor

    def page(self, db: Connection, status: str | None, after: str | None = None, limit: int = PAGE) -> Json:
        """Oldest first. `next` is the cursor of the following page."""
        if status is not None and status not in ledger.STATUSES:
            raise TollhouseError(f"A status is one of {', '.join(ledger.STATUSES)}.")
        query = select(approvals).where(approvals.c.id > (after or "")).order_by(approvals.c.id).limit(limit + 1)
        items: list[Json] = []
        size = 0
        with db.execute(query.where(*_having(status)), execution_options={"yield_per": 10}) as rows:
            for row in rows:
                if len(items) == limit or size > MAX_PAGE_BYTES:
                    return {"items": items, "next": items[-1]["id"]}
                items.append(self._item(row))
                size += row.size
        return {"items": items, "next": None}

    def get(self, db: Connection, id: str, *, masked: bool = True) -> Json:
        row = db.execute(select(approvals).where(approvals.c.id == id)).first() if id.isprintable() else None
        if row is None:
            raise NotFound("There is no such approval.")
        return self._item(row, masked=masked)

    def reveal(self, tx: Transaction, actor: Actor, id: str) -> Json:
        """With nothing masked: a payload must not be able to hide in a field named `password`."""
        item = self.get(tx.db, id, masked=False)
        actor.did(tx, "approval.reveal", approval_id=id)
        return item

    def decide(self, tx: Transaction, actor: Actor, id: str, status: str, reason: str | None) -> Json:
        if reason and len(reason) > MAX_REASON:
            raise TollhouseError(f"A reason has at most {MAX_REASON} characters.")
        if not id.isprintable():
            raise NotFound("There is no such approval.")
        ledger.decide(tx, actor, id, status, self._redactor.text(reason.strip()) if reason else None)
        return self.get(tx.db, id)

    def _item(self, row: Row[Any], *, masked: bool = True) -> Json:
        approval = Approval.of(row)
        sent = self._key.decrypt(f"approvals/{row.id}", row.arguments)
        arguments = jsonio.loads(sent)
        shown = self._redactor.for_storage(arguments, sent) if masked else arguments
        lapsed = approval.status in ledger.LIVE and approval.expires <= time.time()
        return {
            "id": approval.id,
            "agent": approval.agent,
            "user": approval.user,
            **{name: approval.terms[name] for name in ("server", "tool", "method")},
            "arguments": shown,
            "masked": shown is not arguments and shown != arguments,
            "status": "expired" if lapsed else approval.status,
            **{name: approval.terms[name] for name in ("rule", "why", "cost", "provenance")},
            "created": timestamp(approval.created),
            "expires": timestamp(approval.expires),
            "approver": approval.approver,
            "reason": approval.note,
            "call_id": approval.call_id,
            "outcome": approval.outcome,
        }


def _having(status: str | None) -> list[Any]:
    if status is None:
        return []
    if status == "expired":  # Also those that no running gateway has marked yet.
        lapsed = approvals.c.status.in_(ledger.LIVE) & (approvals.c.expires <= time.time())
        return [(approvals.c.status == status) | lapsed]
    return [approvals.c.status == status] + ([approvals.c.expires > time.time()] if status in ledger.LIVE else [])


def pending_ids(db: Connection, limit: int) -> list[str]:
    query = select(approvals.c.id).where(*_having("pending")).order_by(approvals.c.id)
    return list(db.execute(query.limit(limit)).scalars())


def pending_summary(db: Connection) -> tuple[int, float | None]:
    """How many are pending, and when the oldest was made."""
    count, oldest = db.execute(select(func.count(), func.min(approvals.c.created)).where(*_having("pending"))).one()
    return count, oldest
