"""Appending to a writer's chain."""

from hashlib import sha256
from typing import Any

from sqlalchemy import bindparam, insert, select, update

from tollhouse.store.schema import audit, writers
from tollhouse.store.transaction import Transaction
from tollhouse.text import timestamp
from tollhouse_adapters import jsonio
from tollhouse_adapters.jsonio import Json

FORMAT = 1
GENESIS = "0" * 64

_HEAD = select(writers.c.seq, writers.c.head).where(writers.c.id == bindparam("writer")).with_for_update()
_ADVANCE = update(writers).where(writers.c.id == bindparam("writer"))
_APPEND = insert(audit).inline()


def record(tx: Transaction, event: str, fields: Json, arguments: bytes | None = None) -> None:
    """Add a record to the transaction. `arguments` is JSON, already redacted."""
    tx.buffer(_Chain).append(event, fields, arguments)


class _Chain:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._time = timestamp(tx.now)
        self._rows: list[dict[str, Any]] = []
        # The head is read anew each time, so a commit that was in doubt cannot fork the chain.
        while (head := tx.db.execute(_HEAD, {"writer": tx.writer}).first()) is None:
            tx.db.execute(tx.insert(writers).values(id=tx.writer, seq=0, head=GENESIS).on_conflict_do_nothing())
        self._seq, self._hash = head

    def append(self, event: str, fields: Json, arguments: bytes | None) -> None:
        self._seq += 1
        writer, seq = self._tx.writer, self._seq
        entry = {"format": FORMAT, "writer": writer, "seq": seq, "time": self._time, "event": event, **fields}
        if arguments is not None:
            # By digest, so that arguments can be pruned without breaking the chain.
            entry["arguments_sha256"] = sha256(arguments).hexdigest()
        entry["prev"] = self._hash
        body = jsonio.dumps(entry)
        self._hash = sha256(body).hexdigest()
        stored = arguments and arguments.decode()
        self._rows.append(
            {"writer": writer, "seq": seq, "body": body.decode(), "arguments": stored, "hash": self._hash}
        )

    def flush(self) -> None:
        self._tx.db.execute(_APPEND, self._rows)
        self._tx.db.execute(_ADVANCE, {"writer": self._tx.writer, "seq": self._seq, "head": self._hash})
