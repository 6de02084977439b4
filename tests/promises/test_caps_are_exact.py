"""Promise 5. A cap of N admits N, under any concurrency, restart or number of gateways."""

from collections import Counter
from decimal import Decimal

import pytest

from tests.support.state import connect, records
from tests.support.waiting import eventually, parallel


@pytest.fixture(scope="module")
def mock(module_rig):
    return module_rig.mock("http")


@pytest.fixture(scope="module")
def flaky(module_rig):
    return module_rig.mock("http")


@pytest.fixture(scope="module")
def gateway(module_rig, mock, flaky):
    costs = {"write": {"cost": 0.1}, "script": {"cost": 0.1}}
    return module_rig.gateway(
        {
            "servers": {"m": mock.entry(tools=costs), "flaky": flaky.entry(tools=costs)},
            "agents": {name: {"allow": ["*"]} for name in ("counted", "paying", "narrow", "single")}
            | {"asker": {"ask": ["*"]}},
            "limits": [
                {"name": "cap", "agents": ["counted"], "scope": "user", "calls": 25, "per": "1d"},
                {"name": "money", "agents": ["paying"], "scope": "user", "spend": 0.7, "per": "total"},
                {"name": "slots", "agents": ["narrow"], "scope": "user", "concurrent": 3},
                {"name": "one", "agents": ["single", "asker"], "scope": "user", "calls": 1, "spend": 0.1, "per": "1d"},
            ],
            "approvals": {"hold": 0},
        }
    )


def outcomes(count, clients, tool):
    def call(number):
        client = clients[number % len(clients)]
        return client.call(tool, {"by": clients[0].user, "n": number}).outcome

    return Counter(parallel(count, call))


def test_caps_are_exact_for_200_parallel_calls_and_after_a_restart(rig, gateway, mock):
    client = connect(rig, gateway, "counted")
    assert outcomes(200, [client], "m__echo") == {"ok": 25, "limited": 175}
    assert len(client.reached(mock)) == 25
    for end in (gateway.kill, gateway.stop):
        end()
        gateway.start()
        assert outcomes(20, [client], "m__echo") == {"limited": 20}
    assert len(client.reached(mock)) == len(records(gateway, "call.started", user=client.user)) == 25
    # Listing is not a call, and another count is another count.
    assert "m__echo" in client.tools()
    assert connect(rig, gateway, "counted").call("m__echo").outcome == "ok"


def test_caps_are_exact_for_money_that_floats_would_round(rig, gateway, mock):
    client = connect(rig, gateway, "paying")
    assert outcomes(40, [client], "m__write") == {"ok": 7, "limited": 33}
    assert len(client.reached(mock)) == 7
    assert sum(record["cost"] for record in client.records("call.finished", 7)) == Decimal("0.7")


def test_caps_are_exact_for_calls_at_once(rig, gateway, mock):
    client = connect(rig, gateway, "narrow")
    steps = [{"wait": "together"}]
    calls = parallel(30, lambda n: client.start_call("m__script", {"by": client.user, "n": n, "steps": steps}))
    eventually(lambda: sum(call.done for call in calls) == 27)
    mock.release("together")
    assert Counter(call.outcome for call in calls) == {"ok": 3, "limited": 27}
    assert len(client.reached(mock)) == 3
    assert outcomes(3, [client], "m__echo") == {"ok": 3}


def test_caps_are_exact_across_two_gateways_on_one_store(rig, gateway, mock):
    shared = {"state_dir": gateway.state_dir, "master_key_file": gateway.home / "config/tollhouse/master.key"}
    replica = rig.gateway(gateway.config | shared)
    client = connect(rig, gateway, "counted")
    assert outcomes(80, [client, rig.client(replica.mcp_url, client.token)], "m__echo") == {"ok": 25, "limited": 55}
    assert len(client.reached(mock)) == 25


@pytest.mark.parametrize("agent", ["single", "asker"])
def test_caps_are_exact_so_a_call_that_was_not_sent_spends_nothing(rig, gateway, flaky, agent):
    client = connect(rig, gateway, agent, "legacy")
    arguments = {"by": client.user}
    assert connect(rig, gateway, "narrow", user=client.user).call("flaky__echo").outcome == "ok"
    if agent == "asker":
        gateway.approve(client.call("flaky__write", arguments).decision["approval_id"])
    flaky.stop()
    try:
        # The first may be admitted and refunded. The others find the server down before admission.
        for _ in range(3):
            refused = client.call("flaky__write", arguments)
            assert (refused.outcome, refused.decision.get("may_have_run")) == ("unavailable", None)
    finally:
        flaky.start()
    eventually(lambda: client.call("flaky__write", arguments).outcome == "ok", interval=0.2)
    assert client.reached(flaky) == [arguments]
    assert sum(record["cost"] for record in client.records("call.finished")) in (0, Decimal("0.1"))


@pytest.mark.parametrize("step", [{"drop": True}, {"error": {"code": 1, "message": "no"}}])
def test_caps_are_exact_so_a_call_that_was_sent_keeps_its_charge(rig, gateway, step):
    client = connect(rig, gateway, "single")
    assert client.script("m__script", step).outcome in ("unknown", "error")
    assert client.call("m__echo").outcome == "limited"
