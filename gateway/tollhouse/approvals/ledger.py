"""Every change to an approval. Each is one conditional UPDATE, so of two who race, one wins."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, delete, func, select, update

from tollhouse.audit.actor import Actor
from tollhouse.audit.chain import record
from tollhouse.config.model import ApprovalsConfig
from tollhouse.errors import Conflict, NotFound
from tollhouse.secrets.keys import MasterKey
from tollhouse.store.schema import approvals
from tollhouse.store.transaction import Transaction
from tollhouse.text import new_id, timestamp
from tollhouse_adapters import jsonio
from tollhouse_adapters.jsonio import Json

STATUSES = ("pending", "approved", "rejected", "expired", "used", "void")
LIVE = ("pending", "approved")
MAX_PENDING_BYTES = 64 * 2**20  # Of arguments, for each agent and user.
RETENTION = 7 * 86400  # After its expiry. The audit log keeps the story for good.
SUMMARY = [column for column in approvals.c if column.name != "arguments"]


@dataclass(frozen=True)
class Request:
    """A call that needs a person."""

    key: str
    agent: str
    user: str
    terms: Json
    arguments: bytes
    fields: Json  # For the record, with `recorded`, the redacted arguments.
    recorded: bytes


@dataclass(frozen=True)
class Approval:
    id: str
    agent: str
    user: str
    status: str
    terms: Json
    created: float
    expires: float
    decided: float | None
    approver: str | None
    note: str | None
    call_id: str | None
    outcome: str | None

    @classmethod
    def of(cls, row: Row[Any]) -> "Approval":
        terms, note = jsonio.loads(row.terms), row.note and jsonio.loads(row.note)
        times = row.created, row.expires, row.decided
        return cls(row.id, row.agent, row.user, row.status, terms, *times, row.approver, note, row.call_id, row.outcome)

    def covers(self, terms: Json) -> bool:
        """Whether what the approver was shown is still all that there is to know."""
        same = all(self.terms[name] == terms[name] for name in ("fingerprint", "cost"))
        return same and set(terms["asks"]) <= set(self.terms["asks"])

    @property
    def fields(self) -> Json:
        call = {"call_id": self.terms["call_id"], "agent": self.agent, "user": self.user, "tool": self.terms["tool"]}
        return {"approval_id": self.id, **call}


def find(db: Connection, *conditions: Any) -> Approval | None:
    row = db.execute(select(*SUMMARY).where(*conditions)).first()
    return Approval.of(row) if row else None


def _move(tx: Transaction, id: str, *conditions: Any, **values: Any) -> Approval | None:
    change = update(approvals).where(approvals.c.id == id, *conditions).values(changed=tx.bump("approvals"), **values)
    row = tx.db.execute(change.returning(*SUMMARY)).first()
    return Approval.of(row) if row else None


def end(tx: Transaction, id: str, status: str, reason: str | None = None) -> Approval | None:
    """Make a live approval `expired` or `void`."""
    if ended := _move(tx, id, approvals.c.status.in_(LIVE), status=status, open_key=None):
        record(tx, f"approval.{status}", ended.fields | ({"reason": reason} if reason else {}))
    return ended


def close(tx: Transaction, id: str) -> None:
    """From now on the same call needs a new approval."""
    done = approvals.c.status.not_in(LIVE)
    tx.db.execute(update(approvals).where(approvals.c.id == id, done).values(open_key=None))


def join(
    tx: Transaction, request: Request, known: str | None, config: ApprovalsConfig, key: MasterKey
) -> Approval | None:
    """The approval that answers this call, made if there is none. None if the queue is full.

    A caller that has been waiting names the approval it `known`s, and learns what became of that very one.
    """
    tx.hold("approvals")
    approval = find(tx.db, approvals.c.id == known, approvals.c.status != "void") if known else None
    if approval is None:
        known, approval = None, find(tx.db, approvals.c.open_key == request.key)
    if approval is None:
        return _create(tx, request, config, key)
    if approval.expires <= tx.now and approval.status != "used":
        ended = end(tx, approval.id, "expired") if approval.status in LIVE else approval
        close(tx, approval.id)
        return ended if known else _create(tx, request, config, key)
    if approval.status in LIVE and not approval.covers(request.terms):
        end(tx, approval.id, "void", "The tool, its server, its cost or the reasons to ask have changed.")
        return _create(tx, request, config, key)
    return approval


def _create(tx: Transaction, request: Request, config: ApprovalsConfig, key: MasterKey) -> Approval | None:
    owner = {"agent": request.agent, "user": request.user, "status": "pending"}
    queued = select(func.count(), func.sum(approvals.c.size)).select_from(approvals).filter_by(**owner)
    count, size = tx.db.execute(queued.where(approvals.c.expires > tx.now)).one()
    if count >= config.max_pending or (count and size + len(request.arguments) > MAX_PENDING_BYTES):
        return None
    id, expires = new_id("apr"), tx.now + config.expire
    creation = approvals.insert().values(
        id=id,
        call_key=request.key,
        open_key=request.key,
        terms=jsonio.dumps(request.terms).decode(),
        arguments=key.encrypt(f"approvals/{id}", request.arguments),
        size=len(request.arguments),
        created=tx.now,
        expires=expires,
        changed=tx.bump("approvals"),
        **owner,
    )
    created = Approval.of(tx.db.execute(creation.returning(*SUMMARY)).one())
    fields = {"approval_id": id, **request.fields, "expires": timestamp(expires)}
    record(tx, "approval.requested", fields, request.recorded)
    return created


def decide(tx: Transaction, actor: Actor, id: str, status: str, note: str | None) -> Approval:
    """Approve or reject. `note` is the reason, already redacted."""
    open_to_decide = approvals.c.status == "pending", approvals.c.expires > tx.now
    stored = jsonio.dumps(note).decode() if note else None
    decided = _move(tx, id, *open_to_decide, status=status, decided=tx.now, approver=actor.name, note=stored)
    if decided is None:
        if (found := find(tx.db, approvals.c.id == id)) is None:
            raise NotFound("There is no such approval.")
        by = f", after a decision by {found.approver}" if found.approver else ""
        raise Conflict(f"This approval is already {'expired' if found.status == 'pending' else found.status}{by}.")
    who = {"approver": actor.name, "via": actor.via, **actor.details}
    record(tx, "approval.decided", {**decided.fields, "status": status, **who, "reason": note})
    return decided


def use(tx: Transaction, id: str, call_id: str) -> bool:
    given = approvals.c.status == "approved", approvals.c.expires > tx.now
    return _move(tx, id, *given, status="used", call_id=call_id) is not None


def give_back(tx: Transaction, id: str, call_id: str) -> None:
    """The call that used the approval was certainly not sent."""
    _move(tx, id, approvals.c.call_id == call_id, status="approved", call_id=None)


def conclude(tx: Transaction, id: str, call_id: str, outcome: str) -> None:
    _move(tx, id, approvals.c.call_id == call_id, outcome=outcome)


def overdue(db: Connection, now: float) -> list[str]:
    query = select(approvals.c.id).where(approvals.c.status.in_(LIVE), approvals.c.expires <= now)
    return list(db.execute(query.limit(200)).scalars())


def purge(tx: Transaction) -> None:
    tx.db.execute(delete(approvals).where(approvals.c.expires < tx.now - RETENTION, approvals.c.status.not_in(LIVE)))
