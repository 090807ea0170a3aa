"""The `pidnn` command."""

import os
import sys
from typing import Annotated

import typer

from pidnn.cli import (
    assess,
    autotune,
    daemon,
    export,
    expose,
    identify,
    nodeset,
    operate,
    plant,
    plc,
    simulate,
    status,
    tune,
    users,
)
from pidnn.cli.demo import command as demo
from pidnn.errors import PidnnError

app = typer.Typer(
    help="Self-tuning PID control for real plants.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for group in (demo, daemon, status, operate, autotune, export, nodeset, expose):
    app.add_typer(group.app)
app.add_typer(users.app, name="user")
for group in (plant, simulate, assess, identify, tune, plc):
    app.add_typer(group.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"pidnn {version('pidnn')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the release.")
    ] = False,
) -> None:
    pass


def main() -> None:
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # or each start searches every package
    try:
        app()
    except PidnnError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
