"""The audit log."""

import sys
from dataclasses import asdict

import typer

from tollhouse.cli.common import ConfigOption, JsonOption, installation, print_json, say
from tollhouse.text import visible

app = typer.Typer(help="The record of every call and decision.", no_args_is_help=True)


@app.command()
def export(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Print every record as JSON Lines, oldest first."""
    from tollhouse.audit import reading

    on_terminal = sys.stdout.isatty()
    with installation(config) as site, site.store.reading(snapshot=True) as db:
        for line in reading.export(db):
            # A pipe gets the stored bytes, which the hashes cover. A terminal gets nothing that it could act on.
            sys.stdout.buffer.write((visible(line) if on_terminal else line).encode() + b"\n")
        sys.stdout.flush()


@app.command()
def verify(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Check every hash chain. Exits with 1 if the record was altered."""
    from tollhouse.audit import reading

    with installation(config) as site, site.store.reading(snapshot=True) as db:
        verdict = reading.verify(db)
    if as_json:
        print_json({"ok": not verdict.problems, **asdict(verdict)})
    elif verdict.problems:
        for problem in verdict.problems:
            say(f"ALTERED: writer {problem['writer']}, record {problem['seq']}: {problem['problem']}.")
    else:
        say(f"The record is intact: {verdict.records} records from {verdict.writers} writers.")
    raise typer.Exit(1 if verdict.problems else 0)
