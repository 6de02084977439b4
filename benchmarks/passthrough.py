"""The baseline: the SDK's `Server` in front of one long-lived SDK `Client`, with no token, policy or record.

It gets every ordinary advantage: uvloop, httptools, JSON responses, no access log, no check of results, and a pool
that keeps all its connections.
"""

import argparse
from typing import Any

import httpx2
import uvicorn
import uvloop
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.server import Server, ServerRequestContext

Context = ServerRequestContext[Any]


async def serve(url: str, port: int) -> None:
    async with (
        httpx2.AsyncClient(limits=httpx2.Limits(max_connections=100, max_keepalive_connections=100)) as http,
        Client(streamable_http_client(url, http_client=http), validate_tool_results=False) as client,
    ):

        async def list_tools(context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
            return await client.list_tools()

        async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
            return await client.call_tool(params.name, params.arguments)

        server = Server("pass-through", on_list_tools=list_tools, on_call_tool=call_tool)
        app = server.streamable_http_app(json_response=True)
        config = uvicorn.Config(app, "127.0.0.1", port, http="httptools", log_level="warning", access_log=False)
        await uvicorn.Server(config).serve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--port", type=int, required=True)
    options = parser.parse_args()
    uvloop.run(serve(options.url, options.port))


if __name__ == "__main__":
    main()
