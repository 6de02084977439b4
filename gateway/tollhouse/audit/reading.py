"""Exporting and verifying the record, in constant memory."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Row, select

from tollhouse.audit.chain import GENESIS
from tollhouse.store.schema import audit, writers
from tollhouse.text import digest
from tollhouse_adapters import jsonio, wire

MAX_PROBLEMS = 100


def _rows(db: Connection, *order: Any) -> Iterator[Row[Any]]:
    yield from db.execute(select(audit).order_by(*order), execution_options={"yield_per": 100})


def export(db: Connection) -> Iterator[str]:
    """One line of JSON for each record: the hashed body, with `arguments` and `hash` put before its last brace."""
    for row in _rows(db, audit.c.id):
        arguments = "" if row.arguments is None else f',"arguments":{row.arguments}'
        yield f'{row.body[:-1]}{arguments},"hash":"{row.hash}"}}'


@dataclass
class Verdict:
    records: int = 0
    writers: int = 0
    problems: list[dict[str, Any]] = field(default_factory=list)

    def report(self, writer: str, seq: Any, problem: str) -> None:
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append({"writer": writer, "seq": seq, "problem": problem})


def verify(db: Connection) -> Verdict:
    """Check every chain from its start to its recorded end. `db` must be a snapshot."""
    verdict = Verdict()
    ends: dict[str, tuple[int, str]] = {}
    for row in _rows(db, audit.c.writer, audit.c.seq):
        verdict.records += 1
        seq, previous = ends.get(row.writer, (0, GENESIS))
        if problem := _check(row, seq + 1, previous):
            verdict.report(row.writer, row.seq, problem)
        ends[row.writer] = row.seq if isinstance(row.seq, int) else seq, row.hash
    heads = {row.id: (row.seq, row.head) for row in db.execute(select(writers))}
    verdict.writers = len(heads | ends)
    for writer in heads | ends:
        end = ends.get(writer, (0, GENESIS))
        if writer not in heads:
            verdict.report(writer, end[0], "this writer is not known")
        elif heads[writer] != end:
            verdict.report(writer, end[0], f"the chain ends here, but its recorded end is number {heads[writer][0]}")
    return verdict


def _check(row: Row[Any], seq: int, previous: str) -> str | None:
    if not isinstance(row.body, str) or digest(row.body.encode()) != row.hash:
        return "the record was altered"
    try:
        body = wire.member(jsonio.loads(row.body))
    except ValueError:
        return "the record is not JSON"
    if (body.get("writer"), body.get("seq")) != (row.writer, row.seq):
        return "the record was moved"
    if row.seq != seq:
        return f"records are missing before this one, from number {seq}"
    if body.get("prev") != previous:
        return "the record does not follow the one before it"
    if body.get("arguments_sha256") != (None if row.arguments is None else digest(str(row.arguments).encode())):
        return "the arguments were altered"
    return None
