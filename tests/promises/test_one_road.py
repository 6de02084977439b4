"""Promise 1. No request reaches a server except through the call pipeline, and listing and calling agree."""

import pytest

from tests.support import wire
from tests.support.state import connect, records

HANDSHAKES_AND_LISTS = ("initialize", "notifications/initialized", "server/discover", "subscriptions/listen", "ping")
REQUESTS = {
    "tools/call": {"name": "m__read", "arguments": {}},
    "prompts/get": {"name": "m__greet"},
    "resources/read": {"uri": "note://one"},
    "completion/complete": {"ref": {"type": "ref/prompt", "name": "m__greet"}, "argument": {"name": "a", "value": ""}},
}


@pytest.fixture(scope="module")
def mock(module_rig):
    capabilities = {"tools": {}, "prompts": {}, "resources": {"subscribe": True}, "completions": {}}
    return module_rig.mock("http", prompts=["greet"], resources=["note://one"], capabilities=capabilities)


@pytest.fixture(scope="module")
def gateway(module_rig, mock):
    agents = {
        "all": {"allow": ["m__*"]},
        "empty": {"allow": []},
        "mixed": {"allow": ["m:read", "m__script"], "ask": ["m__write"], "deny": ["m__script"]},
    }
    servers = {"m": mock.entry(tools={"read": {"traits": ["read"]}})}
    return module_rig.gateway({"servers": servers, "agents": agents, "approvals": {"hold": 0}})


def work(mock):
    """The methods of all that the server received on a caller's behalf."""
    methods = [item.message["method"] for item in mock.received() if "method" in item.message]
    return [method for method in methods if method not in HANDSHAKES_AND_LISTS and not method.endswith("/list")]


@pytest.mark.parametrize("revision", wire.REVISIONS)
def test_one_road_judges_every_method_in_every_revision(rig, gateway, mock, revision):
    before, nobody = work(mock), connect(rig, gateway, "empty", revision)
    for method, params in REQUESTS.items():
        assert nobody.request(method, params).outcome == "error"
    assert nobody.request("resources/subscribe", {"uri": "note://one"}).outcome == "error"
    assert work(mock) == before

    anybody = connect(rig, gateway, "all", revision)
    assert [anybody.request(method, params).outcome for method, params in REQUESTS.items()] == ["ok"] * 4
    assert work(mock) == [*before, *REQUESTS]
    assert [record["method"] for record in anybody.records("call.started")] == list(REQUESTS)


def test_one_road_lists_exactly_what_can_be_called(rig, gateway, era):
    client = connect(rig, gateway, "mixed", era)
    names = ["m__echo", "m__script", "m__read", "m__write"]
    callable_ones = {name for name in names if client.call(name).outcome != "error"}
    assert callable_ones == client.tools().keys() == {"m__read", "m__write"}


def test_one_road_answers_a_hidden_tool_like_one_that_does_not_exist(rig, gateway, mock, era):
    client = connect(rig, gateway, "empty", era)
    hidden, absent = (client.call(name, {"by": client.user}) for name in ("m__write", "m__wrote"))
    assert hidden.error == {"code": -32602, "message": "Unknown tool: m__write"}
    assert absent.error == {"code": -32602, "message": "Unknown tool: m__wrote"}
    assert (hidden.status, client.tools(), client.reached(mock)) == (absent.status, {}, [])


@pytest.mark.parametrize("name", ["write", "M__WRITE", "m__write ", "m__write\0", "m__read/../write", "m___write"])
def test_one_road_has_no_other_spelling_of_a_tool(rig, gateway, mock, name):
    client = connect(rig, gateway, "all", "legacy")
    assert client.call(name, {"by": client.user}).error["code"] == -32602
    assert client.reached(mock) == []


def test_one_road_relays_no_unknown_method_and_no_call_posing_as_a_notification(rig, gateway, mock, era):
    before, client = work(mock), connect(rig, gateway, "all", era)
    assert client.request("vendor/run", {"name": "m__write"}).error["code"] == -32601
    client.notify("vendor/event", {"name": "m__write"})
    client.notify("tools/call", {"name": "m__write", "arguments": {}})
    assert client.call("m__read").outcome == "ok"
    assert work(mock) == [*before, "tools/call"]
    assert len(records(gateway, "call.started", user=client.user)) == 1


def test_one_road_judges_each_call_of_a_batch(rig, gateway, mock):
    client = connect(rig, gateway, "mixed", "2025-03-26")
    calls = [
        {"name": f"m__{name}", "arguments": {"by": client.user, "n": name}} for name in ("script", "read", "write")
    ]
    answer = client.post([client.envelope("tools/call", params) for params in calls])
    assert len(answer.messages) == 3
    assert client.reached(mock) == [{"by": client.user, "n": "read"}]
