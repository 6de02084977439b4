"""Proving a policy."""

import typer

app = typer.Typer(help="Prove a policy before it ships.", no_args_is_help=True)
lint_app = typer.Typer()
