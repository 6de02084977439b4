"""One transaction, and the buffers that let many jobs in it share a few statements."""

import importlib
import time
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from sqlalchemy import Connection, Table, select, update

from tollhouse.store.direct import Direct
from tollhouse.store.schema import changes

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite

READ_CHANGES = select(changes.c.topic, changes.c.value)


class Buffer(Protocol):
    def __init__(self, tx: "Transaction") -> None: ...

    def flush(self) -> None: ...


B = TypeVar("B", bound=Buffer)


class Transaction:
    def __init__(self, db: Connection, writer: str, locks: Collection[str] = (), now: float | None = None) -> None:
        self.db = db
        self.direct = Direct(db)
        self.writer = writer
        #: The counters that jobs will touch. They are locked together, in order, so that replicas do not deadlock.
        self.locks = locks
        self.now = time.time() if now is None else now
        self.bumped = False
        self._buffers: dict[type, Any] = {}
        self._changes: dict[str, int] | None = None

    def buffer(self, kind: type[B]) -> B:
        found: B | None = self._buffers.get(kind)
        if found is None:
            found = self._buffers[kind] = kind(self)
        return found

    def flush(self) -> None:
        for buffer in self._buffers.values():
            buffer.flush()
        self._buffers.clear()

    def version(self, topic: str) -> int:
        """How often things of this topic have changed."""
        if self._changes is None:
            self._changes = dict(self.direct.run("SELECT topic, value FROM changes"))
        return self._changes[topic]

    def hold(self, topic: str) -> None:
        """Keep other transactions from changing things of this topic until this one ends."""
        if self.db.dialect.name != "sqlite":  # There a write transaction already excludes all others.
            self.db.execute(READ_CHANGES.where(changes.c.topic == topic).with_for_update())

    def bump(self, topic: str) -> int:
        """Tell every gateway that what it remembers of this topic is out of date."""
        statement = update(changes).where(changes.c.topic == topic).values(value=changes.c.value + 1)
        value: int = self.db.execute(statement.returning(changes.c.value)).scalar_one()
        self.bumped, self._changes = True, None
        return value

    def insert(self, table: Table) -> "postgresql.Insert | sqlite.Insert":
        """An INSERT that has `on_conflict_...`."""
        dialect = importlib.import_module(f"sqlalchemy.dialects.{self.db.dialect.name}")  # Only the one in use.
        return cast("postgresql.Insert | sqlite.Insert", dialect.insert(table))

    def put(self, table: Table, **row: Any) -> None:
        """Insert a row, or set these columns in the one that has its primary key."""
        self.db.execute(
            self.insert(table).values(row).on_conflict_do_update(index_elements=table.primary_key, set_=row)
        )
