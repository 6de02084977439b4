"""Legacy sessions. They are stored, so they survive a restart, and each belongs to the owner who opened it."""

import secrets
import time

from sqlalchemy import delete, select, update

from tollhouse.endpoint.streams import Listener, Streams
from tollhouse.identity.caller import Owner
from tollhouse.servers.catalogue import KINDS
from tollhouse.store.database import Store
from tollhouse.store.schema import sessions
from tollhouse.store.transaction import Transaction
from tollhouse.store.writer import Writer
from tollhouse.text import digest
from tollhouse_adapters import jsonio
from tollhouse_adapters.jsonio import Json

MAX_SESSIONS = 1000  # For each owner. The one unused for longest gives way.
MAX_IN_MEMORY = 10_000
LIFETIME = 30 * 86400  # Since its last use.
SEEN_EVERY = 600


class Session(Listener):
    def __init__(self, streams: Streams, key: str, owner: Owner, state: Json, seen: float) -> None:
        super().__init__(streams, owner, KINDS)
        self.key, self.seen = key, seen
        self.version: str = state["version"]
        self.client: Json | None = state["client"]
        self.capabilities, self.log_level = state["capabilities"], state.get("log_level")
        #: Subscriptions from before a restart. They are judged again when a stream opens.
        self.dormant: set[str] = set(state.get("uris", ()))

    @property
    def state(self) -> str:
        known = {"version": self.version, "client": self.client, "capabilities": self.capabilities}
        return jsonio.dumps(known | {"log_level": self.log_level, "uris": [*self.uris, *self.dormant]}).decode()


class Sessions:
    def __init__(self, store: Store, writer: Writer, streams: Streams) -> None:
        self._store, self._writer, self._streams = store, writer, streams
        self._known: dict[str, Session] = {}

    async def open(self, owner: Owner, state: Json) -> str:
        id = secrets.token_urlsafe(24)
        session = Session(self._streams, digest(id.encode()), owner, state, time.time())
        row = {"digest": session.key, "agent": owner[0], "user": owner[1], "state": session.state, "seen": session.seen}

        def job(tx: Transaction) -> list[str]:
            tx.db.execute(sessions.insert().values(row))
            newest_first = (
                select(sessions.c.digest).filter_by(agent=owner[0], user=owner[1]).order_by(sessions.c.seen.desc())
            )
            surplus = delete(sessions).where(sessions.c.digest.in_(newest_first.offset(MAX_SESSIONS)))
            return list(tx.db.execute(surplus.returning(sessions.c.digest)).scalars())

        for key in await self._writer.submit(job):
            self._forget(key)
        self._remember(session)
        return id

    async def find(self, owner: Owner, id: str) -> Session | None:
        """Another owner's session is as unknown as one that never was."""
        key = digest(id.encode())
        if key not in self._known:
            row = await self._store.fetch(lambda db: db.execute(select(sessions).filter_by(digest=key)).first())
            if row and key not in self._known:
                self._remember(Session(self._streams, key, (row.agent, row.user), jsonio.loads(row.state), row.seen))
        if (session := self._known.get(key)) is None or session.owner != owner:
            return None
        if (now := time.time()) - session.seen > SEEN_EVERY:
            session.seen = now
            self._writer.post(lambda tx: tx.db.execute(update(sessions).filter_by(digest=key).values(seen=now)))
        return session

    async def save(self, session: Session) -> None:
        change = update(sessions).filter_by(digest=session.key).values(state=session.state)
        await self._writer.submit(lambda tx: tx.db.execute(change))

    async def end(self, session: Session) -> None:
        await self._writer.submit(lambda tx: tx.db.execute(delete(sessions).filter_by(digest=session.key)))
        self._forget(session.key)

    def _remember(self, session: Session) -> None:
        if len(self._known) >= MAX_IN_MEMORY:
            self._forget(next((key for key, known in self._known.items() if not known.is_listening), ""))
        self._known[session.key] = session

    def _forget(self, key: str) -> None:
        if session := self._known.pop(key, None):
            session.hang_up()
            self._streams.unsubscribe(session, session.uris)


def purge(tx: Transaction) -> None:
    tx.db.execute(delete(sessions).where(sessions.c.seen < tx.now - LIFETIME))
