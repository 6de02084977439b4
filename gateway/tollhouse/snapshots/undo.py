"""What a call changed, and taking it back. All of it blocks, and needs no running gateway."""

import difflib
import itertools
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tollhouse.audit.actor import Actor
from tollhouse.audit.chain import record
from tollhouse.errors import Conflict, NotFound, TollhouseError
from tollhouse.snapshots import locks
from tollhouse.snapshots.history import Change, History, terms_of
from tollhouse.snapshots.restore import Restoration
from tollhouse.snapshots.scan import Entry
from tollhouse.snapshots.terms import SnapshotError
from tollhouse.store.database import Store
from tollhouse.text import clip, timestamp
from tollhouse_adapters.jsonio import Json

WAIT = 10  # Seconds for which an undo waits for a call that is writing.
MAX_NAMED = 20  # In a refusal.
MAX_LISTED = 500
MAX_DIFFS, MAX_DIFF_SIZE, MAX_DIFF_INPUT, MAX_DIFF_LINES = 20, 2**16, 1000, 200
CAVEATS = {
    "late": "The second snapshot was taken late, so it may include later edits by others.",
    "running": "The server may still have been at work when the second snapshot was taken.",
}


def home_of(state_dir: Path) -> Path:
    return state_dir / "snapshots"


def _histories(state_dir: Path, call_id: str) -> list[History]:
    every = History.every(home_of(state_dir)) if re.fullmatch(r"\w{1,64}", call_id, re.ASCII) else ()
    return [each for each in every if (each.pending or {}).get("call_id") == call_id or each.head(call_id)]


def _shown(history: History, path: str) -> str:
    return os.fsencode(os.path.join(os.path.dirname(history.root), path)).decode(errors="backslashreplace")


def _missing(call_id: str) -> NotFound:
    return NotFound(
        f"There is no snapshot of the call {clip(call_id, 80)} on this machine. Only writes to a server with "
        "`snapshot` have one, until `snapshot.keep` has passed."
    )


@contextmanager
def _failing(start: str) -> Iterator[None]:
    try:
        yield
    except (OSError, SnapshotError, ValueError, EOFError) as error:
        raise SnapshotError(f"{start}: {error}.") from None


def describe(state_dir: Path, call_id: str, mask: Callable[[str], str] | None = None) -> Json:
    """With `mask`, which hides secrets in a text, the first small text files have a `diff`."""
    told: Json = {"call_id": call_id, "status": "ready", "roots": [], "changed": 0, "changes": [], "left_out": []}
    told |= {"left_out_count": 0, "caveat": None, "undone": None, "expires": None}
    with _failing("The snapshot cannot be read"):
        if not (histories := _histories(state_dir, call_id)):
            raise _missing(call_id)
        for history in histories:
            told["roots"].append({"path": _shown(history, history.root), "store": str(history.folder)})
            if (head := history.head(call_id)) is None:
                told["status"] = "open"
                continue
            told["changed"] += head["changed"]
            told["left_out_count"] += head["left_out_count"]
            told["left_out"] += [{"path": _shown(history, path), "reason": why} for path, why in head["left_out"]]
            told["caveat"] = CAVEATS.get(head["caveat"]) or told["caveat"]
            told["expires"] = timestamp(head["time"] + terms_of(head).keep)
            for change in history.changes(call_id)[: MAX_LISTED - len(told["changes"])]:
                told["changes"].append(_change(history, change))
                if mask and sum("diff" in each for each in told["changes"]) < MAX_DIFFS:
                    told["changes"][-1] |= _diff(history, change, mask)
        if all(marks := [history.undone(call_id) for history in histories]) and marks[0]:
            told |= {"status": "undone", "undone": {"actor": marks[0]["actor"], "time": timestamp(marks[0]["time"])}}
    return told


def _change(history: History, change: Change) -> Json:
    before, after = change.before, change.after
    entry = after or before
    assert entry is not None
    told: Json = {"path": _shown(history, change.path), "obstacle": change.obstacle or None}
    told["change"] = "added" if before is None else "deleted" if after is None else "modified"
    told["kind"] = {"dir": "directory", "skip": "other"}.get(entry.kind, entry.kind)
    if before and after and before.mode != after.mode:
        told["mode"] = f"{before.mode:03o} to {after.mode:03o}"
    return told


def _diff(history: History, change: Change, mask: Callable[[str], str]) -> Json:
    def lines(entry: Entry | None) -> list[str] | None:
        if entry is None:
            return []
        if entry.kind != "file" or entry.size > MAX_DIFF_SIZE:
            return None
        text = b"".join(history.objects.read(entry.content)).decode(errors="replace")
        found = mask(text).removesuffix("\n").split("\n") if text else []
        return None if "\0" in text or len(found) > MAX_DIFF_INPUT else found

    if "/.git/" in change.path or (old := lines(change.before)) is None or (new := lines(change.after)) is None:
        return {}
    diff = [
        clip(line, 300) for line in itertools.islice(difflib.unified_diff(old, new, lineterm=""), 2, MAX_DIFF_LINES + 3)
    ]
    return {"diff": diff[:MAX_DIFF_LINES] + ["…"] * (len(diff) > MAX_DIFF_LINES)} if diff else {}


def undo(store: Store, actor: Actor, call_id: str, *, accept_late: bool = False) -> Json:
    """Restore every root of the call, or refuse and touch nothing. The record is written first."""
    with _failing("The snapshot cannot be read"):
        if not (histories := _histories(store.state_dir, call_id)):
            raise _missing(call_id)

    def conclude(outcome: str, **fields: object) -> None:
        whole = {"call_id": call_id, "actor": actor.name, "outcome": outcome, **fields}
        store.write(lambda tx: record(tx, "undo.finished", whole))

    store.write(lambda tx: actor.did(tx, "undo", call_id=call_id))
    try:
        with _failing("Nothing was undone"):
            held = _hold(store.state_dir, histories)
        with held:
            with _failing("Nothing was undone"):
                plans = _plan(histories, call_id, accept_late)
            with _failing("The undo stopped part of the way. Remove the cause and run it again"):
                for history, plan in plans:
                    plan.run()
                    history.mark_undone(call_id, actor.name)
    except TollhouseError as error:
        conclude(
            "refused" if isinstance(error, Conflict) else "failed",
            detail=clip(os.fsencode(str(error)).decode(errors="replace"), 2000),
        )
        raise
    left = [
        {"path": _shown(each, path), "reason": why} for each, plan in plans for path, why in sorted(plan.left.items())
    ]
    restored = sum(len(plan.wanted) for _, plan in plans)
    conclude("undone", restored=restored, not_restored=len(left))
    return {
        "call_id": call_id,
        "restored": restored,
        "not_restored": left[:MAX_LISTED],
        "not_restored_count": len(left),
    }


def _hold(state_dir: Path, histories: list[History]) -> ExitStack:
    deadline = time.monotonic() + WAIT
    while (held := locks.try_to_hold(home_of(state_dir), [each.root for each in histories])) is None:
        if time.monotonic() > deadline:
            raise Conflict("A call is writing to these files. Try again when it has ended.")
        time.sleep(locks.POLL)
    return held


def _plan(histories: list[History], call_id: str, accept_late: bool) -> list[tuple[History, Restoration]]:
    plans = []
    for history in histories:
        history.catch_up()
        if (head := history.head(call_id)) is None:
            raise _missing(call_id)
        if not history.undone(call_id):
            if head["caveat"] == "late" and not accept_late:
                raise Conflict(f"{CAVEATS['late']} Look at them with --dry-run, then undo with --accept-late.")
            present = history.scan(terms_of(head))
            plans.append((history, Restoration(history.root, history.objects, history.changes(call_id), present)))
    if not plans:
        raise Conflict("This call has already been undone.")
    if names := [clip(_shown(history, path), 300) for history, plan in plans for path in sorted(plan.conflicts)]:
        more = [f"and {len(names) - MAX_NAMED} more"] if len(names) > MAX_NAMED else []
        listed = ", ".join(names[:MAX_NAMED] + more)
        raise Conflict(
            f"Nothing was undone, because these have changed since the call: {listed}. Undo later calls first."
        )
    for _, plan in plans:
        plan.verify()
    return plans
