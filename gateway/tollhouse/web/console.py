"""The console: the live queue. Its buttons call the API."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from sqlalchemy import Connection
from starlette.responses import RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from tollhouse.approvals import queue
from tollhouse.errors import StoreError
from tollhouse.web.access import ANYONE, PEOPLE, WATCHERS, Access, Visit
from tollhouse.web.pages import prefix, problem_page, render
from tollhouse.web.sign_in import sign_in_page
from tollhouse_adapters import jsonio
from tollhouse_adapters.jsonio import Json
from tollhouse_adapters.tasks import wait_for_event

__all__ = ["routes", "sign_in_page"]
SHOWN = 100  # Cards at a time, oldest first.
_STATIC = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}


def routes(access: Access) -> list[Route]:
    route = access.guarded
    files = {name: (Path(__file__).with_name("static") / name).read_bytes() for name in _STATIC}
    return [
        route("GET", "/", ANYONE, home, refusal=problem_page),
        route("GET", "/console/events", WATCHERS, events),
        route("GET", "/console/cards/{id}", WATCHERS, card),
        route("POST", "/console/cards/{id}", PEOPLE, revealed_card),
        *(
            route("GET", f"/static/{name}", ANYONE, partial(static, files[name], kind), probe=True)
            for name, kind in _STATIC.items()
        ),
    ]


async def static(content: bytes, kind: str, visit: Visit) -> Response:
    return Response(content, media_type=kind, headers={"cache-control": "no-cache"})


async def home(visit: Visit) -> Response:
    if visit.caller is None:
        return sign_in_page(visit, "/")
    if visit.caller.kind not in WATCHERS:
        return RedirectResponse(f"{prefix(visit)}/account", 303)
    gateway = visit.gateway
    page = await gateway.store.fetch(lambda db: gateway.queue.page(db, "pending", limit=SHOWN))
    return await asyncio.to_thread(
        render, visit, "queue.html", items=page["items"], config_error=gateway.reloader.error
    )


async def card(visit: Visit) -> Response:
    gateway, id = visit.gateway, visit.request.path_params["id"]
    item = await gateway.store.fetch(lambda db: gateway.queue.get(db, id))
    return await asyncio.to_thread(render, visit, "card.html", item=item)


async def revealed_card(visit: Visit) -> Response:
    gateway, id = visit.gateway, visit.request.path_params["id"]
    item = await gateway.writer.submit(lambda tx: gateway.queue.reveal(tx, visit.actor, id))
    return await asyncio.to_thread(render, visit, "card.html", item=item)


def _queue_now(db: Connection) -> Json:
    return {"pending": queue.pending_ids(db, SHOWN), "count": queue.pending_summary(db)[0], "now": time.time()}


async def events(visit: Visit) -> Response:
    """The queue's ids at every change, for as long as the sign-in lasts."""
    gateway, caller = visit.gateway, visit.caller

    async def stream() -> AsyncIterator[bytes]:
        yield b"retry: 1000\n\n"
        try:
            while caller and not gateway.stopping:
                changed = gateway.waiting.changed
                if not await gateway.auth.is_current(caller):
                    return
                yield b"data: %b\n\n" % jsonio.dumps(await gateway.store.fetch(_queue_now))
                await wait_for_event(changed, gateway.settings.config.keepalive)
                await asyncio.sleep(0.1)  # A burst of changes makes one event.
        except StoreError:
            return

    return StreamingResponse(stream(), media_type="text/event-stream", headers={"x-accel-buffering": "no"})
