"""What is compared. Each scenario has its own processes, so that its counts and its memory are its own."""

import contextlib
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import echo
from benchmarks.load import Sample, Target
from tests.support.gateway import Gateway
from tests.support.processes import reserved_port, serving
from tests.support.waiting import eventually
from tollhouse.activity import indexer
from tollhouse.store.database import Store

SCENARIOS = {
    "direct": "Direct",
    "passthrough": "SDK pass-through",
    "tollhouse": "Tollhouse",
    "legacy": "Tollhouse, legacy client",
    "stdio": "Tollhouse, stdio server",
    "large": "Tollhouse, 50 servers and 5,000 tools",
}
LARGE_SERVERS = 50
LARGE_TOOLS = LARGE_SERVERS * len(echo.TOOLS)


@dataclass
class Scenario:
    name: str
    target: Target
    counters: Path
    pid: int | None = None  # of the relay
    gateway: Gateway | None = None
    answered: int = 0
    resident_mb: float = 0  # the most seen after any run
    samples: dict[int, list[Sample]] = field(default_factory=dict)  # by number of connections

    def settle(self) -> None:
        """Let the gateway finish indexing its records, so that this work does not slow the next scenario."""
        if self.gateway:
            with contextlib.closing(Store(self.gateway.state_dir)) as store:
                eventually(lambda: store.read(indexer.behind) == 0, timeout=120, interval=0.1)


def start(name: str, directory: Path, stack: contextlib.ExitStack) -> Scenario:
    """Start a scenario's processes. They end with `stack`."""
    counters = directory / "counters"
    counters.mkdir(parents=True)

    def serve(script: str, argument: object) -> tuple[int, int]:
        port = stack.enter_context(reserved_port())
        command = [sys.executable, Path(__file__).with_name(script), argument, "--port", port]
        return port, stack.enter_context(serving(command, port, directory / f"{script}.log")).pid

    servers: dict[str, dict[str, Any]]
    if name == "stdio":
        servers = {"s0": {"command": sys.executable, "args": [echo.__file__, str(counters)]}}
    else:
        port, _ = serve("echo.py", counters)
        base = f"http://127.0.0.1:{port}"
        if name == "direct":
            return Scenario(name, Target(port, "echo"), counters)
        if name == "passthrough":
            port, pid = serve("passthrough.py", f"{base}/mcp")
            return Scenario(name, Target(port, "echo"), counters, pid)
        paths = [f"many/{number}" for number in range(LARGE_SERVERS)] if name == "large" else ["mcp"]
        servers = {f"s{number}": {"url": f"{base}/{path}"} for number, path in enumerate(paths)}

    gateway = stack.enter_context(contextlib.closing(Gateway(directory / "gateway", _config(servers))))
    target = Target(gateway.port, "s0__echo", gateway.token("bench"), legacy=name == "legacy")
    return Scenario(name, target, counters, gateway.start().process.pid, gateway)


def _config(servers: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Every guard is on: a token, a policy, a rate and a budget, all charged and recorded durably before each call."""
    labels = {"tools": {"echo": {"traits": ["read"], "cost": 0.01}}}
    return {
        "servers": {name: server | labels for name, server in servers.items()},
        "agents": {"bench": {"allow": ["*:read"], "ask": ["*:write"]}},
        "limits": [
            {"name": "default", "calls": 10_000_000, "per": "1m"},
            {"name": "budget", "spend": 1_000_000, "per": "day"},
        ],
    }
