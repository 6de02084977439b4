"""One agent and one tool: everything about the decision that does not depend on the call."""

from collections.abc import Sequence
from decimal import Decimal

from .arguments import Arguments
from .costs import Formula
from .decision import Decision, Facts, Match, combine
from .errors import Unjudgeable
from .labels import Tool


class Plan:
    def __init__(self, tool: Tool, fixed: Sequence[Match]) -> None:
        self._tool, self._fixed = tool, fixed
        self.visible = all(match.effect != "deny" for match in fixed)
        self.heeds_taint = self.counts_repeats = False

    def paths(self, args: Arguments) -> Sequence[str]:
        return ()

    def decide(self, facts: Facts) -> Decision:
        matches, cost = list(self._fixed), self._tool.labels.cost
        if isinstance(cost, Formula):
            try:
                cost = cost.compute(facts.args)
            except Unjudgeable as error:
                cost = Decimal(0)
                matches.append(Match("cost", "deny", "A call needs a valid cost.", str(error)))
        untrusted = "untrusted" in self._tool.labels.traits
        return combine(matches, cost=cost, untrusted=untrusted, taints=untrusted)
