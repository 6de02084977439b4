"""Where a user connects a server with their own account."""

from starlette.routing import Route

from tollhouse.web.access import Access


def routes(access: Access) -> list[Route]:
    return []
