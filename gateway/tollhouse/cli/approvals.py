"""A person's decisions, in a terminal: the queue, and taint."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tollhouse.cli.common import ConfigOption, Installation, JsonOption, installation, print_items, print_json, say
from tollhouse.text import visible

if TYPE_CHECKING:
    from tollhouse.approvals.queue import Queue

app = typer.Typer(help="Calls that wait for a person.", no_args_is_help=True)
taint_app = typer.Typer(help="Agents that have read untrusted content.", no_args_is_help=True)
Id = Annotated[str, typer.Argument(help="The approval's id.")]
Reason = Annotated[str | None, typer.Option(help="Recorded; a rejected agent is told it.")]


def _queue(site: Installation) -> "Queue":
    from tollhouse.approvals.queue import Queue
    from tollhouse.secrets import vault
    from tollhouse.secrets.redact import Redactor

    # A reason goes on record for good, so a stored secret that is pasted into one must be masked here too.
    redactor, key = Redactor(), site.key
    with site.store.reading() as db:
        redactor.learn([key.text, *(vault.get(db, key, item["name"]) or "" for item in vault.listing(db))])
    return Queue(key, redactor)


def _show(item: dict[str, Any]) -> None:
    from tollhouse_adapters import jsonio

    whom = f" for {item['user']}" if item["user"] else ""
    cost = f", costs {item['cost']}" if item["cost"] else ""
    say(visible(f"{item['id']}  {item['status']}  {item['agent']}{whom} wants {item['tool']}{cost}"))
    say(visible(f"  {item['why']} ({item['rule']}) Expires {item['expires']}."))
    for source in item["provenance"]:
        say(visible(f"  `{source['argument']}` holds text from an untrusted result of {source['tool']}."))
    say("  " + jsonio.pretty(item["arguments"]).replace("\n", "\n  "))
    if item["masked"]:
        say(f"  Some values are masked: tollhouse approvals show {item['id']} --reveal")


@app.command("list")
def list_(
    status: Annotated[str, typer.Option(help="pending, approved, rejected, expired, used, void or all.")] = "pending",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the queue, with each call's exact arguments."""
    with installation(config) as site:
        queue, wanted = _queue(site), None if status == "all" else status
        with site.store.reading() as db:
            page = queue.page(db, wanted)
            items = page["items"]
            while page["next"]:
                page = queue.page(db, wanted, page["next"])
                items += page["items"]
    if as_json:
        print_json({"items": items, "next": None})
        return
    for item in items:
        _show(item)
    if not items:
        say(f"No approval is {status}." if wanted else "There are no approvals.")


@app.command()
def show(
    id: Id,
    reveal: Annotated[
        bool, typer.Option("--reveal", help="Unmask what looks like a secret. This is recorded.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show one approval."""
    with installation(config) as site:
        queue = _queue(site)
        if reveal:
            item = site.store.write(lambda tx: queue.reveal(tx, site.actor, id))
        else:
            item = site.store.read(lambda db: queue.get(db, id))
    (print_json if as_json else _show)(item)


def _decide(config: Path | None, id: str, status: str, reason: str | None) -> None:
    with installation(config) as site:
        queue = _queue(site)
        item = site.store.write(lambda tx: queue.decide(tx, site.actor, id, status, reason))
    say(f"{status.capitalize()}: {item['tool']} for {item['agent']}.")


@app.command()
def approve(id: Id, reason: Reason = None, config: ConfigOption = None) -> None:
    """Let the call run, once."""
    _decide(config, id, "approved", reason)


@app.command()
def reject(id: Id, reason: Reason = None, config: ConfigOption = None) -> None:
    """Refuse the call, and its repeats until the approval expires."""
    _decide(config, id, "rejected", reason)


@taint_app.command("list")
def list_taint(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show who is tainted, since which call, and until when."""
    from tollhouse.calls import taint

    with installation(config) as site:
        items = site.store.read(taint.listing)
    print_items(items, as_json, ("agent", "user", "tool", "call_id", "since", "until"), "No agent is tainted.")


@taint_app.command()
def clear(
    agent: Annotated[str, typer.Option(metavar="NAME")],
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Default: all of the agent's users.")] = None,
    config: ConfigOption = None,
) -> None:
    """End an agent's taint. Do this once its conversation has been reset."""
    from tollhouse.calls import taint

    with installation(config) as site:
        site.store.write(lambda tx: taint.clear(tx, site.actor, agent, user))
    say(f"Cleared the taint of {agent}.")
