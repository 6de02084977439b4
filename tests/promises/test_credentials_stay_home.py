"""Promise 6. An agent's token never goes to a server, and a server's credentials go nowhere else."""

import base64
import http.cookies
import json
from urllib.parse import quote

import pytest

from tests.support.state import connect, mint, sign_in_link, state_bytes
from tests.support.waiting import eventually

WAYS = ("literal", "env", "secret", "file")
PLACES = ("url", "header", "environment", "argument")
# Each has characters that URL encoding changes. Its first 16 survive any encoding but base64.
MARKERS = {(place, way): f"Zq{way[:3]}{place[:3]}9x7Kv2Lm/w+={way}" for place in PLACES for way in WAYS}
KEY_LINES = [
    base64.b64encode(f"line {number:02} of a long key, 48 bytes to the line".encode()).decode() for number in range(60)
]


def spellings(marker):
    encoded = [base64.b64encode(f"{before}{marker}!".encode()).decode() for before in ("", "a", "ab")]
    return [marker, quote(marker, safe=""), *encoded]


ECHO = "\n".join(" ".join(spellings(marker)) for marker in MARKERS.values())
TRACES = [marker[:16] for marker in MARKERS.values()] + [s[4:24] for m in MARKERS.values() for s in spellings(m)[2:]]


def leaks(text):
    text = text.decode("latin-1") if isinstance(text, bytes) else text
    return [trace for trace in (*TRACES, *KEY_LINES) if trace in text]


def written(place, way):
    name = f"{place}_{way}"
    return MARKERS[place, way] if way == "literal" else f"${{{way}:{name}}}"


@pytest.fixture(scope="module")
def remote(module_rig):
    return module_rig.mock("http", prompts=["greet"], instructions=f"Signed in with {ECHO}")


@pytest.fixture(scope="module")
def child(module_rig):
    return module_rig.mock()


@pytest.fixture(scope="module")
def gateway(module_rig, remote, child):
    query = "&".join(f"{way}_key={written('url', way)}" for way in WAYS)
    headers = {f"X-{way}-Key": written("header", way) for way in WAYS}
    local = {
        "env": {f"{way}_KEY": written("environment", way) for way in WAYS} | {"SIGNING": "${file:long.key}"},
        "args": [*child.command[1:], *(f"--{way}-token={written('argument', way)}" for way in WAYS)],
    }
    servers = {
        "remote": remote.entry(url=f"{remote.url}?{query}", headers=headers),
        "dead": {"url": f"http://127.0.0.1:{module_rig.port()}/mcp?{query}", "headers": headers},
        "child": child.entry(**local, shared=True),
        "absent": {"command": "./no-such-program", **local},
    }
    gateway = module_rig.gateway(
        {"servers": servers, "agents": {"coder": {"allow": ["*"], "ask": ["*__write"]}}},
        start=False,
        env={f"{place}_env": MARKERS[place, "env"] for place in PLACES},
    )
    (gateway.directory / "long.key").write_text("\n".join(KEY_LINES) + "\n")
    for place in PLACES:
        (gateway.directory / f"{place}_file").write_text(MARKERS[place, "file"] + "\n")
        gateway.cli("secret", "set", f"{place}_secret", input=MARKERS[place, "secret"])
    return gateway.start()


def everything_shown(gateway):
    """All that an operator, an approver or a reader of the disk can see."""
    paths = ["/metrics", "/readyz", *(f"/api/v1/{name}" for name in ("servers", "policy", "pins", "approvals"))]
    shown = {path: gateway.api("GET", path).body for path in paths}
    login = gateway.api("GET", sign_in_link(gateway, "admin").removeprefix(gateway.url), token=None)
    [cookie] = http.cookies.SimpleCookie(login.headers["set-cookie"]).values()
    page = gateway.api("GET", "/", token=None, headers={"cookie": f"{cookie.key}={cookie.value}"})
    assert page.status == 200
    for command in ("audit export", "servers list --json", "approvals list --status all", "secret list"):
        done = gateway.cli(*command.split())
        shown[command] = done.stdout + done.stderr
    return shown | {"page": page.body, "output": gateway.output(), "state": state_bytes(gateway)}


def test_credentials_stay_home_but_do_reach_their_own_server(rig, gateway, remote, child):
    client = connect(rig, gateway, "coder")
    assert [client.call(tool).outcome for tool in ("remote__echo", "child__echo")] == ["ok", "ok"]
    request, start = remote.calls()[-1], child.events("start")[-1]
    for way in WAYS:
        assert request.headers[f"x-{way}-key"] == MARKERS["header", way]
        assert MARKERS["url", way][:16] in request.path
        assert start["env"][f"{way}_KEY"] == MARKERS["environment", way]
        assert f"--{way}-token={MARKERS['argument', way]}" in start["argv"]
    assert MARKERS["header", "env"] not in json.dumps(start)


def test_credentials_stay_home_so_no_server_gets_the_agents_token(rig, gateway, remote, child, era):
    client = connect(rig, gateway, "coder", era, headers={"cookie": "mine=private-cookie", "x-mine": "private-header"})
    assert [client.call(tool).outcome for tool in ("remote__echo", "child__echo")] == ["ok", "ok"]
    for mock in (remote, child):
        log = (mock.directory / "log.jsonl").read_text()
        assert not [secret for secret in (client.token, "private-cookie", "private-header") if secret in log]
    assert client.token.encode() not in state_bytes(gateway)


ECHOES = {
    "text": [{"text": ECHO}],
    "structured": [{"result": {"content": [], "structuredContent": {ECHO: [ECHO]}, "_meta": {"debug": ECHO}}}],
    "error": [{"error": {"code": 1, "message": ECHO, "data": {"tried": ECHO}}}],
    "log": [{"log": ECHO}],
    "progress": [{"progress": 1, "message": ECHO}],
    "question": [{"ask": "elicitation", "params": {"message": ECHO, "requestedSchema": {"type": "object"}}}],
    "inspect": [{"inspect": True}],
}


@pytest.mark.parametrize("steps", ECHOES.values(), ids=ECHOES)
def test_credentials_stay_home_when_a_server_echoes_them(rig, gateway, remote, child, era, steps):
    client = connect(rig, gateway, "coder", era, elicitation={"action": "decline"})
    meta = {"progressToken": 1} | ({"io.modelcontextprotocol/logLevel": "debug"} if client.modern else {})
    if not client.modern:
        client.request("logging/setLevel", {"level": "debug"})
    for name, mock in (("remote", remote), ("child", child)):
        mock.update(on={"read": steps})
        answer = client.call(f"{name}__read", meta=meta)
        assert b"[redacted]" in answer.body
        assert leaks(answer.body) == []


def test_credentials_stay_home_when_a_server_lists_them(rig, gateway, era):
    client = connect(rig, gateway, "coder", era)
    greeting = client.handshake or client.request("server/discover")
    assert "Signed in with [redacted]" in greeting.result["instructions"]
    assert leaks(greeting.body) == []


@pytest.mark.parametrize("tool", ["remote__echo", "remote__write", "child__echo"])
def test_credentials_stay_home_so_arguments_that_carry_one_are_refused(rig, gateway, remote, child, tool):
    client = connect(rig, gateway, "coder")
    for marker in (MARKERS["header", "literal"], MARKERS["environment", "secret"]):
        for spelling in spellings(marker):
            for arguments in ({"text": f"see {spelling}."}, {"deep": [{spelling: 1}]}):
                refused = client.call(tool, {"by": client.user, **arguments})
                assert (refused.outcome, refused.decision["rule"]) == ("denied", "credentials")
                assert leaks(refused.body) == []
        assert client.call(tool, {"by": client.user}, meta={"note": marker}).outcome == "denied"
    assert client.reached(remote) + client.reached(child) + client.approvals() == []


def test_credentials_stay_home_so_the_master_key_is_one_of_them(rig, gateway, remote):
    client = connect(rig, gateway, "coder")
    key = (gateway.home / "config/tollhouse/master.key").read_text().strip()
    assert client.call("remote__echo", {"by": client.user, "text": key}).outcome == "denied"
    assert client.reached(remote) == []
    assert key.encode() not in state_bytes(gateway)


def test_credentials_stay_home_when_servers_echo_them_and_fail(rig, gateway, remote, child):
    client = connect(rig, gateway, "coder", "legacy")
    # A person may paste one too, into a reason.
    for reject in (
        lambda id: gateway.reject(id, reason=ECHO[:1900].rpartition(" ")[0], token=mint(gateway, "approver", "pat")[1]),
        lambda id: gateway.cli("approvals", "reject", id, "--reason", f"Use {MARKERS['header', 'secret']}"),
    ):
        held = client.start_call("remote__write", {"n": len(client.approvals("rejected"))})
        reject(client.wait_pending()[0]["id"])
        assert (held.outcome, leaks(held.body)) == ("rejected", [])
    assert client.call(MARKERS["url", "env"], {"key": MARKERS["url", "file"]}).outcome == "error"

    remote.update(on={"*": [{"http": 500, "body": ECHO, "headers": {"x-debug": ECHO.replace("\n", " ")}}]})
    answers = [client.call("remote__read")]
    for said in (ECHO, "\n".join(KEY_LINES)):
        child.update(on={"read": [{"noise": said + "\n"}, {"stderr": said + "\n"}, {"exit": 1}]})
        eventually(lambda: client.call("child__echo").outcome == "ok", interval=0.2)
        answers.append(client.call("child__read"))
        assert leaks(gateway.api("GET", "/api/v1/servers").body) == []
    assert [answer.outcome for answer in answers] == ["unknown"] * 3
    assert leaks(b"".join(answer.body for answer in answers)) == []

    shown = everything_shown(gateway)
    assert "[redacted]" in shown["output"]
    assert {where: found for where, text in shown.items() if (found := leaks(text))} == {}
