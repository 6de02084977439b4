"""Promise 4. What was approved is what runs, at most once, and a call that may have run is never sent again."""

import asyncio

import pytest

from tests.support.sdk import sdk_client
from tests.support.state import connect, records, wait_records
from tests.support.waiting import background, eventually, parallel


@pytest.fixture(scope="module")
def mock(module_rig):
    return module_rig.mock("http")


@pytest.fixture(scope="module")
def child(module_rig):
    return module_rig.mock()


@pytest.fixture(scope="module")
def gateway(module_rig, mock, child):
    servers = {"m": mock.entry(), "slow": mock.entry(timeout="1s"), "child": child.entry()}
    agents = {"coder": {"ask": ["*"]}, "other": {"ask": ["*"]}}
    return module_rig.gateway({"servers": servers, "agents": agents, "approvals": {"hold": "60s"}})


def approve_in_absence(client, tool, arguments):
    """Ask, hang up, and only then be approved."""
    call = client.start_call(tool, arguments)
    [approval] = client.wait_pending()
    call.close()
    client.records("call.refused")
    client.gateway.approve(approval)
    return approval


def test_at_most_once_among_callers_who_wait_together(rig, gateway, mock, era):
    client = connect(rig, gateway, "coder", era)
    calls = [client.start_call("m__write", {"by": client.user}) for _ in range(12)]
    for call in calls:
        call.opened()  # A held call's stream opens once it has joined its approval.
    [approval] = client.wait_pending()
    gateway.approve(approval)
    assert sorted(call.outcome for call in calls) == ["duplicate"] * 11 + ["ok"]
    assert client.reached(mock) == [{"by": client.user}]


def test_at_most_once_across_a_kill_and_parallel_retries(rig, gateway, mock, era):
    client = connect(rig, gateway, "coder", era)
    arguments = {"by": client.user, "steps": [{"wait": client.user}]}
    client.start_call("m__script", arguments)
    [approval] = client.wait_pending()
    gateway.kill()
    gateway.start()
    assert client.approvals() == [approval]
    gateway.approve(approval)

    retries = parallel(2, lambda _: client.start_call("m__script", arguments))
    eventually(lambda: any(retry.done for retry in retries))
    mock.release(client.user)
    assert sorted(retry.outcome for retry in retries) == ["duplicate", "ok"]
    assert client.reached(mock) == [arguments]


def test_at_most_once_for_a_client_that_gave_up_before_the_approval(rig, gateway, mock, era):
    client = connect(rig, gateway, "coder", era)
    approve_in_absence(client, "m__write", {"by": client.user})
    assert client.call("m__missing").outcome == "error"
    assert (client.reached(mock), len(client.approvals("approved"))) == ([], 1)

    async def retry():
        async with sdk_client(gateway.mcp_url, client.token, era) as sdk:
            return await sdk.call_tool("m__write", {"by": client.user})

    assert not background(asyncio.run, retry()).result(60).is_error
    assert client.reached(mock) == [{"by": client.user}]


def test_at_most_once_and_then_the_same_call_asks_anew(rig, gateway, mock):
    client = connect(rig, gateway, "coder")
    first = approve_in_absence(client, "m__write", {"by": client.user})
    assert client.call("m__write", {"by": client.user}).outcome == "ok"
    client.start_call("m__write", {"by": client.user})
    [second] = client.wait_pending()
    assert second["id"] != first["id"]
    assert len(client.reached(mock)) == 1


def test_what_was_approved_is_what_runs(rig, gateway, mock):
    client = connect(rig, gateway, "coder")
    approved = {"by": client.user, "amount": 5}
    approve_in_absence(client, "m__write", approved)

    for tool, change in [("m__write", {"amount": 500}), ("m__write", {"amount": "5"}), ("m__write", {"x": None})]:
        client.start_call(tool, approved | change)
    client.start_call("m__echo", approved)
    client.wait_pending(4)
    for stranger in (connect(rig, gateway, "coder"), connect(rig, gateway, "other", user=client.user)):
        stranger.start_call("m__write", approved)
        stranger.wait_pending()
    assert client.reached(mock) == []

    # The order of keys, `_meta`, the token and the era are no part of the call.
    again = connect(rig, gateway, "coder", "legacy", user=client.user)
    assert again.call("m__write", dict(reversed(approved.items())), meta={"trace": "t"}).outcome == "ok"
    assert client.reached(mock) == [approved]


def test_at_most_once_tells_an_undelivered_outcome_once(rig, gateway, mock):
    client = connect(rig, gateway, "coder", "legacy")
    arguments = {"by": client.user, "steps": [{"wait": client.user}]}
    call = client.start_call("m__script", arguments)
    gateway.approve(*client.wait_pending())
    eventually(lambda: client.reached(mock))
    call.close()  # In this era that is no cancellation.
    assert "is already running" in client.call("m__script", arguments).text
    mock.release(client.user)
    [finished] = client.records("call.finished")

    told = client.call("m__script", arguments)
    assert told.text == "This call was approved once and has already run (outcome: ok); do not repeat it."
    assert (told.outcome, told.decision["original_call_id"]) == ("duplicate", finished["call_id"])
    client.start_call("m__script", arguments)
    client.wait_pending()
    assert client.reached(mock) == [arguments]


def test_at_most_once_tells_an_outcome_that_was_lost_with_its_batch(rig, gateway, mock):
    client = connect(rig, gateway, "coder", "2025-03-26")
    quick, slow = ({"by": client.user, "n": n} for n in (1, 2))
    calls = [client.envelope("tools/call", {"name": "m__script", "arguments": each}) for each in (quick, slow)]
    batch = client.http("POST", calls)
    gateway.approve(next(item for item in client.wait_pending(2) if item["arguments"] == quick))
    client.records("call.finished")
    batch.close()
    client.records("call.refused")
    repeat = client.start_call("m__script", quick)
    eventually(lambda: len(client.approvals()) == 2 or len(client.records("call.refused")) == 2)
    assert [item["arguments"] for item in client.approvals()] == [slow]
    assert (repeat.outcome, client.reached(mock)) == ("duplicate", [quick])


def test_at_most_once_tells_that_a_cancelled_call_may_have_run(rig, gateway, mock, era):
    client = connect(rig, gateway, "coder", era)
    arguments = {"by": client.user, "steps": [{"hang": True}]}
    call = client.start_call("m__script", arguments)
    gateway.approve(*client.wait_pending())
    eventually(lambda: client.reached(mock))
    client.cancel(call)
    assert client.records("call.finished")[0]["outcome"] == "cancelled"

    told = client.call("m__script", arguments)
    assert (told.outcome, told.decision["may_have_run"]) == ("duplicate", True)
    assert "it may have run" in told.text
    assert client.reached(mock) == [arguments]


def test_at_most_once_when_the_gateway_dies_during_the_call(rig, gateway, mock):
    client = connect(rig, gateway, "coder")
    arguments = {"by": client.user, "steps": [{"hang": True}]}
    client.start_call("m__script", arguments)
    gateway.approve(*client.wait_pending())
    eventually(lambda: client.reached(mock))
    gateway.kill()
    gateway.start()

    told = client.call("m__script", arguments)
    assert (told.outcome, told.decision["may_have_run"]) == ("unknown", True)
    client.start_call("m__script", arguments)
    client.wait_pending()
    assert client.reached(mock) == [arguments]


@pytest.mark.parametrize(
    ("tool", "step", "status"),
    [
        ("slow__script", {"hang": True}, "timeout"),
        ("m__script", {"drop": True}, "unknown"),
        ("m__script", {"http": 502}, "unknown"),
        ("child__script", {"exit": 1}, "unknown"),
    ],
)
def test_at_most_once_never_resends_a_call_that_may_have_run(rig, gateway, mock, child, tool, step, status):
    client = connect(rig, gateway, "coder")
    arguments = {"by": client.user, "steps": [step]}
    call = client.start_call(tool, arguments)
    gateway.approve(*client.wait_pending())
    assert (call.outcome, call.decision["may_have_run"]) == (status, True)
    assert "it may have run" in call.text
    [finished] = records(gateway, "call.finished", user=client.user)
    assert (finished["outcome"], finished["may_have_run"]) == (status, True)

    client.start_call(tool, arguments)
    wait_records(gateway, "approval.requested", 2, user=client.user)
    assert client.reached(mock) + client.reached(child) == [arguments]


def test_at_most_once_across_two_gateways_on_one_store(rig, gateway, mock):
    shared = {"state_dir": gateway.state_dir, "master_key_file": gateway.home / "config/tollhouse/master.key"}
    replica = rig.gateway(gateway.config | shared)
    client = connect(rig, gateway, "coder")
    clients = [client, rig.client(replica.mcp_url, client.token)]
    calls = [each.start_call("m__write", {"by": client.user}).opened() for each in clients * 4]
    gateway.approve(*client.wait_pending())
    assert sorted(call.outcome for call in calls) == ["duplicate"] * 7 + ["ok"]
    assert client.reached(mock) == [{"by": client.user}]
