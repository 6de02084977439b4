"""The stop switch in the API."""

from starlette.responses import Response
from starlette.routing import Route

from tollhouse.stops import switch
from tollhouse.stops.switch import Stop
from tollhouse.web.access import ADMINS, Access, Visit, json_response

_NAMES = dict.fromkeys(switch.SCOPES, str)


def routes(access: Access) -> list[Route]:
    return [
        access.guarded("GET", "/api/v1/stops", ("approver", "admin", "auditor"), list_stops),
        access.guarded("POST", "/api/v1/stop", ADMINS, stop),
        access.guarded("POST", "/api/v1/resume", ADMINS, resume),
    ]


async def list_stops(visit: Visit) -> Response:
    """What is stopped."""
    return json_response({"items": await visit.gateway.store.fetch(switch.listing), "next": None})


async def stop(visit: Visit) -> Response:
    """Stop one `agent`, `user` or `server`, or with none of them everything. `reason` is optional."""
    gateway, body = visit.gateway, visit.fields(**_NAMES, reason=str)
    target, reason = Stop.of(body), body.get("reason") and gateway.redactor.text(body["reason"])
    switch.check_name(gateway.settings.config, target)
    result = await gateway.writer.submit(lambda tx: switch.stop(tx, visit.actor, target, reason))
    await gateway.changes.catch_up()
    return json_response(result)


async def resume(visit: Visit) -> Response:
    """Lift the stop of one `agent`, `user` or `server`, or with none of them every stop."""
    gateway, target = visit.gateway, Stop.of(visit.fields(**_NAMES, reason=str))
    result = await gateway.writer.submit(lambda tx: switch.resume(tx, visit.actor, target))
    await gateway.changes.catch_up()
    return json_response(result)
