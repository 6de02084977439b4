"""Promise 2. Closed by default, closed on error: whatever is missing or broken, the call does not run."""

import contextlib
import resource

import pytest

from tests.support.state import connect, database, mint, records, sql, wait_records
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def mock(module_rig):
    return module_rig.mock("http")


def config(mock):
    return {
        "servers": {"m": mock.entry(tools={"script": {"cost": "args.price"}})},
        "agents": {"coder": {"allow": ["m__echo", "m__script"], "ask": ["m__write"]}, "idle": {}},
        "rules": [{"name": "small", "tools": ["m__echo"], "when": "args.amount > 500", "effect": "deny"}],
        "limits": [{"name": "once", "tools": ["m__write"], "scope": "user", "calls": 1, "per": "total"}],
        "approvals": {"hold": 0},
    }


@pytest.fixture(scope="module")
def gateway(module_rig, mock):
    return module_rig.gateway(config(mock))


def readiness(gateway):
    return gateway.api("GET", "/readyz", token=None).status


@pytest.mark.parametrize("kind", [None, "unknown", "admin", "approver", "metrics"])
def test_closed_by_default_without_an_agents_token(rig, gateway, mock, kind):
    token = kind and ("tha_" + "A" * 43 if kind == "unknown" else mint(gateway, kind, "coder")[1])
    before = len(mock.calls())
    answer = rig.client(gateway.mcp_url, token).call("m__echo", {"amount": 1})
    assert answer.status == 401
    assert answer.headers["www-authenticate"].startswith("Bearer")
    assert len(mock.calls()) == before


@pytest.mark.parametrize(("agent", "tool"), [("coder", "m__read"), ("idle", "m__echo"), ("removed", "m__echo")])
def test_closed_by_default_when_nothing_matches(rig, gateway, mock, agent, tool):
    client = connect(rig, gateway, agent)
    assert "error" in client.call(tool, {"by": client.user, "amount": 1}).message
    assert client.reached(mock) == []


@pytest.mark.parametrize("arguments", [{}, {"amount": "900"}, {"amount": None}, {"amount": [900]}])
def test_closed_on_error_when_a_rule_cannot_be_evaluated(rig, gateway, mock, arguments):
    client = connect(rig, gateway, "coder")
    decision = client.call("m__echo", {"by": client.user, **arguments}).decision
    assert (decision["status"], decision["rule"]) == ("denied", "small")
    assert client.reached(mock) == []
    assert client.records("call.refused")[0]["errors"]


@pytest.mark.parametrize("arguments", [{}, {"price": -1}, {"price": "free"}, {"price": True}])
def test_closed_on_error_when_a_cost_cannot_be_computed(rig, gateway, mock, arguments):
    client = connect(rig, gateway, "coder")
    assert client.call("m__script", {"by": client.user, **arguments}).outcome == "denied"
    assert client.reached(mock) == []


def test_closed_at_once_to_a_revoked_token(rig, gateway, mock, era):
    """The gateway is not told, and has the token in memory: only the check inside the admission can know."""
    for _ in range(10):
        client = connect(rig, gateway, "coder", era)
        assert client.call("m__echo", {"amount": 1}).outcome == "ok"
        with database(gateway) as db:
            db.execute("BEGIN IMMEDIATE")
            db.execute("UPDATE tokens SET revoked = 1 WHERE id = ?", [client.token_id])
            db.execute("UPDATE changes SET value = value + 1 WHERE topic = 'access'")
            call = client.start_call("m__echo", {"by": client.user, "amount": 1})
            db.execute("COMMIT")
        assert call.wait().status == 401 or call.decision["rule"] == "token"
        assert client.reached(mock) == []


@contextlib.contextmanager
def locked(gateway):
    with database(gateway) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


@contextlib.contextmanager
def disk_full(gateway):
    before = resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, before)


@contextlib.contextmanager
def audit_refuses(gateway):
    sql(gateway, "CREATE TRIGGER broken BEFORE INSERT ON audit BEGIN SELECT RAISE(ABORT, 'broken'); END")
    try:
        yield
    finally:
        sql(gateway, "DROP TRIGGER broken")


@contextlib.contextmanager
def counters_missing(gateway):
    sql(gateway, "ALTER TABLE charges RENAME TO elsewhere")
    try:
        yield
    finally:
        sql(gateway, "ALTER TABLE elsewhere RENAME TO charges")


@pytest.mark.parametrize("fault", [locked, disk_full, audit_refuses, counters_missing])
def test_closed_on_error_while_the_store_cannot_be_written_and_open_again_after(rig, gateway, mock, fault):
    client = connect(rig, gateway, "coder", "legacy")
    approved, allowed = {"by": client.user}, {"by": client.user, "amount": 1}
    gateway.approve(client.call("m__write", approved).decision["approval_id"])

    with fault(gateway):
        calls = [client.start_call("m__write", approved), client.start_call("m__echo", allowed)]
        assert [call.outcome for call in calls] == ["unavailable"] * 2
        assert not any("may_have_run" in call.decision for call in calls)
        assert gateway.api("GET", "/healthz", token=None).status == 200
    assert client.reached(mock) == []

    eventually(lambda: readiness(gateway) == 200)
    # Neither the approval nor the one call that the limit allows was spent.
    assert [client.call("m__write", approved).outcome, client.call("m__echo", allowed).outcome] == ["ok", "ok"]
    assert client.reached(mock) == [approved, allowed]
    assert gateway.cli("audit", "verify").returncode == 0


def test_closed_on_error_shows_in_the_probe_and_the_metrics(rig, gateway):
    client = connect(rig, gateway, "coder")
    gateway.token(admin="admin")
    with disk_full(gateway):
        assert client.call("m__echo", {"amount": 1}).outcome == "unavailable"
        assert (readiness(gateway), gateway.metrics().total("tollhouse_store_up")) == (503, 0)
    eventually(lambda: (readiness(gateway), gateway.metrics().total("tollhouse_store_up")) == (200, 1))


def test_closed_on_error_keeps_an_outcome_until_it_can_be_written(rig, gateway, mock):
    client = connect(rig, gateway, "coder")
    call = client.start_call("m__script", {"by": client.user, "price": 0, "steps": [{"wait": "late"}]})
    eventually(lambda: client.reached(mock))
    with disk_full(gateway):
        mock.release("late")
        assert call.outcome == "ok"
        eventually(lambda: readiness(gateway) == 503)
        assert records(gateway, "call.finished", user=client.user) == []
    assert [record["outcome"] for record in wait_records(gateway, "call.finished", user=client.user)] == ["ok"]


def test_closed_on_error_when_the_store_file_is_moved_away(rig, mock):
    """An open file can be written for ever, whether or not anybody will find it again."""
    gateway = rig.gateway(config(mock))
    client = connect(rig, gateway, "coder")
    assert client.call("m__echo", {"amount": 1}).outcome == "ok"
    gateway.state_dir.rename(gateway.directory / "elsewhere")
    answer = client.call("m__echo", {"by": client.user, "amount": 1})
    assert client.reached(mock) == []
    assert answer.status == 503 or answer.outcome == "unavailable"
