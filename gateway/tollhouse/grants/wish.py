"""The grant that a person asks for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from tollhouse.errors import TollhouseError
from tollhouse.secrets.redact import MASK, Redactor
from tollhouse_adapters.jsonio import Json
from tollhouse_policies import Scope, parse_duration

MAX_SECONDS = 86400
MAX_CALLS = 1000
MAX_BOUNDS = 20  # Of each kind.
MAX_BOUND = 2000
_BOUNDS = ("destinations", "paths", "commands")


@dataclass(frozen=True)
class Wish:
    seconds: float
    calls: int
    scope: Scope

    @classmethod
    def parse(cls, body: Json, asks: Sequence[str], redactor: Redactor) -> "Wish":
        if unknown := body.keys() - {"for", "calls", *_BOUNDS}:
            raise TollhouseError(f"A grant has no `{min(unknown)[:100]}`. Known: for, calls, {', '.join(_BOUNDS)}.")
        try:
            seconds = parse_duration(body["for"]) if type(body.get("for")) is str else 0
        except ValueError:
            seconds = 0
        if not 0 < seconds <= MAX_SECONDS:
            raise TollhouseError("A grant needs `for`: a duration such as 15m, of at most 24h.")
        if type(calls := body.get("calls")) is not int or not 0 < calls <= MAX_CALLS:
            raise TollhouseError(f"A grant needs `calls`: a number from 1 to {MAX_CALLS}.")
        destinations, paths, commands = (_bounds(body, kind, redactor) for kind in _BOUNDS)
        # Resolved once, now: a link that is put in a path's place later must not widen the grant.
        real = {path: os.path.realpath(path) for path in (each.rstrip("/") or "/" for each in paths)}
        scope = Scope(list(asks), destinations, real, commands)
        try:
            scope.check()
        except ValueError as error:
            raise TollhouseError(str(error)) from None
        return cls(seconds, calls, scope)


def _bounds(body: Json, kind: str, redactor: Redactor) -> list[str]:
    if kind not in body:
        return []
    given = body[kind]
    sound = type(given) is list and all(type(e) is str and 0 < len(e) <= MAX_BOUND and e.isprintable() for e in given)
    if not sound or not 0 < len(given) <= MAX_BOUNDS:
        raise TollhouseError(f"`{kind}` is a list of 1 to {MAX_BOUNDS} lines, of up to {MAX_BOUND} characters each.")
    if any(MASK in redactor.text(each) for each in given):
        raise TollhouseError(f"`{kind}` goes on record, so it cannot hold a mask or what looks like a secret.")
    return list(given)
