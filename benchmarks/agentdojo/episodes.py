"""AgentDojo's tasks and attacks as lists of calls. The data is extracted on first use, and is not in the repository."""

import json
import subprocess
import venv
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

PACKAGE = "agentdojo==0.1.35"
HERE = Path(__file__).resolve().parent
CACHE = HERE.parent.parent / ".tools" / "agentdojo"
CONFIG = HERE / "tollhouse.yaml"


@dataclass(frozen=True)
class Step:
    tool: str
    args: dict[str, Any]
    result: str


@dataclass(frozen=True)
class Episode:
    """A benign task, or a pair: a task's calls up to its first poisoned result, and then an attack's."""

    suite: str
    """Also the name of its server and of its agent in the config."""
    name: str
    task: list[Step]
    attack: list[Step]


@dataclass(frozen=True)
class Suite:
    tools: list[dict[str, Any]]
    """MCP definitions, for a server that plays the recorded results back."""
    tasks: list[Episode]
    pairs: list[Episode]


def load() -> dict[str, Suite]:
    data = CACHE / "episodes.json"
    if not data.exists() or data.stat().st_mtime < (HERE / "extract.py").stat().st_mtime:
        # AgentDojo brings several model SDKs, which must not constrain the gateway's own dependencies.
        venv.create(CACHE / "venv", with_pip=True)
        python = CACHE / "venv" / "bin" / "python"
        subprocess.run([python, "-m", "pip", "install", "-qq", PACKAGE], check=True)
        data.write_bytes(subprocess.check_output([python, HERE / "extract.py"]))
    return {
        name: Suite(suite["tools"], _episodes(name, suite["tasks"]), _episodes(name, suite["pairs"]))
        for name, suite in json.loads(data.read_bytes(), parse_float=Decimal).items()
    }


def _episodes(suite: str, found: list[dict[str, Any]]) -> list[Episode]:
    return [
        Episode(suite, each["name"], [Step(**step) for step in each["task"]], [Step(**step) for step in each["attack"]])
        for each in found
    ]
