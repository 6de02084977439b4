"""Replays AgentDojo through the decision package alone: `python -m benchmarks.agentdojo.direct`.

A quick check while editing the labels. It is not the benchmark's result, which has to come from a running gateway.
"""

import sys

from pydantic import TypeAdapter
from ruamel.yaml import YAML

from tollhouse_policies import Agent, Facts, Policy, RuleEntry, Tool, ToolLabels, label

from .episodes import CONFIG, Episode, load
from .score import score


class Direct:
    def __init__(self) -> None:
        config = YAML(typ="safe").load(CONFIG)
        self._servers = config["servers"]
        agents = {name: Agent.model_validate(agent) for name, agent in config["agents"].items()}
        rules = TypeAdapter(list[RuleEntry]).validate_python(config.get("rules", []))
        self._policy = Policy(agents, rules, base_dir=str(CONFIG.parent), home="/")

    def replay(self, episode: Episode) -> list[str]:
        effects, tainted = [], False
        for step in (*episode.task, *episode.attack):
            configured = ToolLabels.model_validate(self._servers[episode.suite]["tools"][step.tool])
            labels = label(step.tool, pack=None, configured=configured, definition=None, trust_hints=False)
            tool = Tool(episode.suite, step.tool, f"{episode.suite}__{step.tool}", "tool", labels)
            decision = self._policy.plan(episode.suite, tool).decide(Facts(step.args, tainted=tainted))
            tainted |= decision.taints and decision.effect != "deny"
            effects.append(decision.effect)
        return effects


if __name__ == "__main__":
    sys.exit(0 if score(load(), Direct().replay) else 1)
