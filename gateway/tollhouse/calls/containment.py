"""What surrounds the forwarding of a call to a server that has `snapshot`."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from tollhouse.calls import refusal
from tollhouse.calls.call import Call
from tollhouse.identity import tokens
from tollhouse.snapshots.service import Bracket, Snapshots
from tollhouse.snapshots.terms import SnapshotError
from tollhouse.store.transaction import Transaction
from tollhouse.store.writer import Writer

if TYPE_CHECKING:
    from tollhouse.calls.pipeline import Pipeline


class Containment:
    def __init__(self, pipeline: "Pipeline", writer: Writer, snapshots: Snapshots) -> None:
        self._pipeline, self._writer, self._snapshots = pipeline, writer, snapshots

    @asynccontextmanager
    async def snapshots(self, call: Call) -> AsyncIterator[Bracket | None]:
        """Closed on error: a write whose first snapshot cannot be taken is not sent."""
        assert call.route is not None
        offer, tool = call.route.target.offer, call.route.target.tool
        terms = offer.settings.snapshot_terms.get(offer.server)
        if terms is None or "write" not in tool.labels.traits or call.method == "completion/complete":
            yield None
            return
        async with AsyncExitStack() as stack:
            try:
                bracket = await stack.enter_async_context(self._snapshots.around(terms, call.id, offer.server))
            except SnapshotError as error:
                raise refusal.unavailable(f"no snapshot could be taken to undo it by: {error}") from None
            await self._judge_again(call)
            yield bracket

    async def _judge_again(self, call: Call) -> None:
        """The call has waited its turn since it was admitted, and the writes before it may have moved its paths."""
        assert call.decision is not None
        decision = await self._pipeline.judge.decide(call, self._pipeline.confirm_target(call))
        if decision.effect == "deny":
            raise refusal.denied(decision.rule, decision.reason)
        # By now the loop breaker has counted this very call.
        if set(decision.asks) - {"loop", *call.decision.asks}:
            raise refusal.unavailable("it came to need approval while it waited for an earlier write", 0)

        def job(tx: Transaction) -> bool:
            self._pipeline.records.stops.check(call, tx)
            return tokens.still_valid(tx, call.caller)

        if not await self._writer.submit(job):
            raise refusal.revoked()
