"""Who wants to hear that a resource has changed. It outlives connections, which subscribe again when they restart."""

from collections.abc import Callable
from typing import Protocol

from tollhouse.identity.caller import Owner
from tollhouse_adapters.jsonio import Json

Serves = Callable[[Owner], bool]


class Subscriber(Protocol):
    @property
    def owner(self) -> Owner: ...

    @property
    def is_listening(self) -> bool: ...

    def updated(self, server: str, params: Json) -> None: ...


class Subscriptions:
    """One server's."""

    def __init__(self) -> None:
        self._by_uri: dict[str, set[Subscriber]] = {}

    def add(self, uri: str, subscriber: Subscriber) -> None:
        self._by_uri.setdefault(uri, set()).add(subscriber)

    def remove(self, uri: str, subscriber: Subscriber) -> bool:
        if subscriber not in self._by_uri.get(uri, ()):
            return False
        self._by_uri[uri].remove(subscriber)
        if not self._by_uri[uri]:
            del self._by_uri[uri]
        return True

    def uris(self, serves: Serves) -> set[str]:
        return {uri for uri, group in self._by_uri.items() if any(serves(each.owner) for each in group)}

    def has_listener(self, serves: Serves) -> bool:
        return any(each.is_listening and serves(each.owner) for group in self._by_uri.values() for each in group)

    def of(self, uri: str, serves: Serves) -> set[Subscriber]:
        """An update may name a part of the resource that was subscribed to."""
        if (exact := self._by_uri.get(uri)) is None:
            parents = [known for known in self._by_uri if uri.startswith(known.removesuffix("/") + "/")]
            exact = {each for known in parents for each in self._by_uri[known]}
        return {each for each in exact if serves(each.owner)}
