"""Knowing whether a writer is still alive. Only a dead writer's calls may be declared `unknown`."""

import fcntl
import os
from contextlib import ExitStack
from pathlib import Path

from sqlalchemy import Connection, func, select

from tollhouse.errors import StoreError
from tollhouse.store.database import Store


class Lease:
    """A lock that the kernel, or PostgreSQL, takes back when its holder dies."""

    def __init__(self, store: Store, writer: str) -> None:
        self._held = ExitStack()
        if store.is_sqlite:
            path = _file(store, writer)
            try:
                path.parent.mkdir(mode=0o700, exist_ok=True)
                fcntl.flock(self._held.enter_context(path.open("wb")), fcntl.LOCK_EX)
            except OSError as error:
                raise StoreError(f"The state directory {store.state_dir} cannot be used: {error.strerror}.") from None
            self._held.callback(path.unlink, missing_ok=True)
        else:
            db = self._held.enter_context(store.reading())
            self._held.callback(db.invalidate)
            db.execute(select(func.pg_advisory_lock(func.hashtextextended(writer, 0))))
            db.commit()

    def release(self) -> None:
        self._held.close()


def _file(store: Store, writer: str) -> Path:
    return store.state_dir / "leases" / os.path.basename(writer)


def has_lapsed(store: Store, db: Connection, writer: str) -> bool:
    """Whether another writer is dead."""
    if not store.is_sqlite:
        return bool(db.execute(select(func.pg_try_advisory_xact_lock(func.hashtextextended(writer, 0)))).scalar())
    try:
        with _file(store, writer).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            _file(store, writer).unlink(missing_ok=True)
    except FileNotFoundError:
        pass
    except BlockingIOError:
        return False
    return True
