"""Appending to a writer's chain."""

from hashlib import sha256
from typing import Any

from tollhouse.notify import outbox
from tollhouse.store.schema import writers
from tollhouse.store.transaction import Transaction
from tollhouse.text import timestamp
from tollhouse_adapters import jsonio
from tollhouse_adapters.jsonio import Json

FORMAT = 1
GENESIS = "0" * 64


def record(tx: Transaction, event: str, fields: Json, arguments: bytes | None = None) -> None:
    """Add a record to the transaction. `arguments` is JSON, already redacted."""
    tx.buffer(_Chain).append(event, fields, arguments)
    if event in outbox.EVENTS:
        outbox.add(tx, event, fields)


class _Chain:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._time = timestamp(tx.now)
        self._rows: list[tuple[Any, ...]] = []
        # The head is read anew each time, so a commit that was in doubt cannot fork the chain.
        while not (head := tx.direct.run("SELECT seq, head FROM writers WHERE id = ? FOR UPDATE", tx.writer)):
            tx.db.execute(tx.insert(writers).values(id=tx.writer, seq=0, head=GENESIS).on_conflict_do_nothing())
        self._seq, self._hash = head[0]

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
        self._rows.append((writer, seq, body.decode(), arguments and arguments.decode(), self._hash))

    def flush(self) -> None:
        direct = self._tx.direct
        direct.run_for("INSERT INTO audit (writer, seq, body, arguments, hash) VALUES {rows}", self._rows)
        direct.run("UPDATE writers SET seq = ?, head = ? WHERE id = ?", self._seq, self._hash, self._tx.writer)
