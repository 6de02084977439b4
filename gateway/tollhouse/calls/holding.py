"""Holding a call until a person has decided."""

import hmac
import time

from tollhouse.approvals import ledger
from tollhouse.approvals.ledger import Approval, Request
from tollhouse.approvals.waiting import Waiting
from tollhouse.calls import refusal
from tollhouse.calls.call import Call
from tollhouse.calls.records import Records
from tollhouse.calls.refusal import ComeBack, Refusal
from tollhouse.config.model import Config
from tollhouse.secrets.keys import MasterKey
from tollhouse.store.transaction import Transaction
from tollhouse.store.writer import Writer
from tollhouse_adapters import jsonio
from tollhouse_adapters.tasks import wait_for_event

MAX_ROUNDS = 5  # Clients stop after ten, and the server may need some.
STATE_PREFIX = "held."
_CAN_COME_BACK = ("tools/call", "prompts/get", "resources/read")


class Holding:
    def __init__(self, writer: Writer, waiting: Waiting, records: Records, key: MasterKey, base_url: str) -> None:
        #: Set at shutdown: held calls are answered `pending` at once. Their approvals stay.
        self.closing = False
        self._writer, self._waiting, self._records = writer, waiting, records
        self._key, self.base_url = key, base_url

    async def approval(self, call: Call, config: Config, until: float) -> Approval:
        """The approval of this call, once it is given. Raises `Refusal` if it is not given by `until`."""
        call.channel.watch()
        request, known = self._request(call), call.approval_id
        with self._waiting.on(call.key) as changed:
            while True:
                changed.clear()
                approval = await self._join(call, request, config)
                if approval.status == "approved":
                    return approval
                link = f"{self.base_url}/#{approval.id}"
                if approval.status != "pending":
                    # Whoever is the next to ask about an undelivered result is told once, and that ends it.
                    call.closes = approval.id if approval.outcome and not known else None
                    raise refusal.not_approved(approval, link)
                known = approval.id
                if self.closing or time.monotonic() >= until:
                    raise self._still_pending(call, approval, link)
                while (left := min(until - time.monotonic(), approval.expires - time.time() + 0.005)) > 0:
                    call.channel.waiting(f"Waiting for a person to approve this call at {link}")
                    if await wait_for_event(changed, min(left, config.keepalive)) or self.closing:
                        break

    async def _join(self, call: Call, request: Request, config: Config) -> Approval:
        known = call.approval_id

        def job(tx: Transaction) -> Approval | None:
            self._records.stops.check(call, tx)  # Or a call that a stop has just woken would ask anew.
            return ledger.join(tx, request, known, config.approvals, self._key)

        approval = await self._writer.submit(job)
        if approval is None:
            sentence = "Too many of your calls are waiting for approval; wait until a person has decided some."
            raise Refusal("limited", sentence, rule="approvals.max_pending", retry_after=30)
        call.approval_id = approval.id
        return approval

    def _request(self, call: Call) -> Request:
        assert call.route is not None and call.decision is not None
        fields, recorded = self._records.describe(call)
        decision = call.decision
        terms = {name: fields[name] for name in ("call_id", "server", "tool", "method", "rule", "cost")}
        terms |= {"fingerprint": call.route.target.fingerprint, "asks": decision.asks}
        reasons = [match.reason for match in decision.matches if match.rule in decision.asks and not match.shadow]
        terms |= {"why": " ".join([decision.reason, *reasons[1:]]), "provenance": fields.get("provenance", [])}
        return Request(call.key, *call.caller.owner, terms, jsonio.dumps(call.arguments), fields, recorded)

    def _still_pending(self, call: Call, approval: Approval, link: str) -> Refusal:
        if call.channel.modern and call.rounds < MAX_ROUNDS and call.method in _CAN_COME_BACK and not self.closing:
            return ComeBack(approval.id, self._seal(call, f"{STATE_PREFIX}{approval.id}.{call.rounds + 1}"))
        return refusal.not_approved(approval, link)

    def _seal(self, call: Call, text: str) -> str:
        return f"{text}.{self._key.sign(f'{text} {call.key}'.encode())}"

    def resume(self, call: Call, state: str) -> bool:
        """Take up the wait that a `requestState` of ours names. It is bound to the caller and the call, and grants
        nothing: it only says which approval to look at."""
        text = state.rpartition(".")[0]
        if not hmac.compare_digest(self._seal(call, text).encode(), state.encode()):
            return False
        _, call.approval_id, rounds = text.split(".")
        call.rounds = int(rounds)
        return True
