"""The console: signing in, and the live queue. Its buttons call the API."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from urllib.parse import quote, unquote

from sqlalchemy import Connection
from starlette.responses import RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from tollhouse.approvals import queue
from tollhouse.errors import StoreError
from tollhouse.identity import tokens
from tollhouse.web.access import ANYONE, PEOPLE, SIGNED_IN, WATCHERS, Access, Forbidden, Visit, json_response
from tollhouse.web.pages import prefix, render
from tollhouse_adapters import jsonio
from tollhouse_adapters.jsonio import Json
from tollhouse_adapters.tasks import wait_for_event

SHOWN = 100  # Cards at a time, oldest first.
_STATIC = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}


def routes(access: Access) -> list[Route]:
    route = access.guarded
    files = {name: (Path(__file__).with_name("static") / name).read_bytes() for name in _STATIC}
    return [
        route("GET", "/", ANYONE, home),
        route("GET", "/login", ANYONE, login),
        route("POST", "/logout", SIGNED_IN, logout),
        route("GET", "/console/events", PEOPLE, events),
        route("GET", "/console/cards/{id}", PEOPLE, card),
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
        raise Forbidden("Your role does not see approvals.")
    gateway = visit.gateway
    page = await gateway.store.fetch(lambda db: gateway.queue.page(db, "pending", limit=SHOWN))
    return await asyncio.to_thread(
        render, visit, "queue.html", items=page["items"], config_error=gateway.reloader.error
    )


def sign_in_page(visit: Visit, next: str) -> Response:
    """Ask the person to sign in, and bring them back to `next`: a local path and query, without the prefix."""
    response = render(visit, "sign_in.html", 401, problem=None)
    response.set_cookie(
        f"{visit.cookie_name}_next", quote(next, safe=""), 900, path=prefix(visit) or "/", httponly=True
    )
    return response


async def login(visit: Visit) -> Response:
    gateway, code = visit.gateway, visit.request.query_params.get("code", "")
    cookie = None
    if await gateway.auth.holder(code, "link"):  # A read first, so that strangers cause no writes.
        cookie = await gateway.writer.submit(lambda tx: tokens.redeem_link(tx, code, {"address": visit.address}))
    if cookie is None and visit.caller is None:
        return render(visit, "sign_in.html", 401, problem="This link has been used, or has expired.")
    next = unquote(visit.request.cookies.get(f"{visit.cookie_name}_next", ""))
    response = RedirectResponse(prefix(visit) + (next if next[:1] == "/" and next[1:2] not in "/\\" else "/"), 303)
    if cookie is not None:
        set_cookie(visit, response, cookie, tokens.SIGN_IN_LIFETIME)
    return response


def set_cookie(visit: Visit, response: Response, value: str, lifetime: float) -> None:
    secure = visit.gateway.base_url.startswith("https:")
    path = prefix(visit) or "/"
    response.set_cookie(
        visit.cookie_name, value, int(lifetime), path=path, secure=secure, httponly=True, samesite="lax"
    )


async def logout(visit: Visit) -> Response:
    if visit.by_cookie and (caller := visit.caller):
        await visit.gateway.writer.submit(lambda tx: tokens.revoke(tx, visit.actor, caller.token_id))
    response = json_response({})
    set_cookie(visit, response, "", 0)
    return response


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
