"""Background work that has an owner."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

log = logging.getLogger("tollhouse")


class Tasks:
    """Keeps its tasks alive, logs their failures and ends them together."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._done)
        return task

    def _done(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (failure := task.exception()):
            log.error("a background task failed", exc_info=failure)

    async def close(self, grace: float = 0) -> None:
        """Give the tasks `grace` seconds to end by themselves, then cancel them."""
        if grace and (others := self._running - {asyncio.current_task()}):
            await asyncio.wait(others, timeout=grace)
        if others := self._running - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others)


async def wait_for_event(event: asyncio.Event, seconds: float) -> bool:
    """Wait until the event is set, for so long at most. Says whether it is set."""
    try:
        async with asyncio.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return False
