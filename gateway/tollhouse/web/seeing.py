"""The routes of the console's frame, and of the pages that show what is going on."""

from starlette.routing import Route

from tollhouse.web import activity, agents, frame, openapi, policy, servers
from tollhouse.web.access import Access


def routes(access: Access) -> list[Route]:
    return [route for part in (frame, activity, agents, servers, policy, openapi) for route in part.routes(access)]
