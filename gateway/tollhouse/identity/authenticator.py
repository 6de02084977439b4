"""From a presented token to a `Caller`."""

import time

from tollhouse.identity import tokens
from tollhouse.identity.caller import Caller
from tollhouse.store.database import Store
from tollhouse.text import digest

MAX_REMEMBERED = 50_000


class Authenticator:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, Caller] = {}
        self._version = 0

    async def refresh(self, version: int) -> None:
        self._version = version
        self._known.clear()

    async def agent(self, token: str) -> Caller | None:
        """From memory, so possibly a moment behind a revocation. Admission and `is_current` check again."""
        key = digest(token.encode())
        caller = self._known.get(key)
        if caller is None:
            caller = await self.holder(token, "bearer")
            if caller is not None and caller.checked >= self._version:
                if len(self._known) >= MAX_REMEMBERED:
                    self._known.clear()
                self._known[key] = caller
        return caller if caller and _unexpired(caller) else None

    async def holder(self, token: str, form: tokens.Form) -> Caller | None:
        """From the store."""
        caller = await self._store.fetch(lambda db: tokens.find(db, digest(token.encode()), form))
        return caller if caller and _unexpired(caller) else None

    async def is_current(self, caller: Caller) -> bool:
        return _unexpired(caller) and await self._store.fetch(lambda db: tokens.is_live(db, caller.token_id))


def _unexpired(caller: Caller) -> bool:
    return caller.expires is None or caller.expires > time.time()
