"""A compiled policy."""

from collections.abc import Mapping, Sequence

from .config import Agent, RuleEntry
from .decision import Effect, Match, Resolved
from .errors import PolicyError
from .labels import Tool
from .plan import Plan
from .selectors import Selectors


class Policy:
    def __init__(
        self,
        agents: Mapping[str, Agent],
        rules: Sequence[RuleEntry],
        *,
        base_dir: str,
        home: str,
        own_paths: Sequence[str] = (),
    ) -> None:
        if rules or any(agent.workspaces is not None for agent in agents.values()):
            raise PolicyError("Rules and workspaces are not enforced yet.", ("rules",))
        self._agents = agents
        self.roots = tuple(own_paths)

    def with_resolved_roots(self, resolved: Resolved) -> "Policy":
        return self

    def plan(self, agent_name: str, tool: Tool) -> Plan:
        agent = self._agents.get(agent_name, Agent())
        effects: tuple[Effect, ...] = ("allow", "ask", "deny")
        listed = [
            Match(f"agents.{agent_name}.{effect}", effect, f"The tool is on the agent's `{effect}` list.")
            for effect in effects
            if Selectors(getattr(agent, effect)).matches(tool)
        ]
        return Plan(tool, listed or [Match("default", "deny", "Nothing grants this tool to the agent.")])
