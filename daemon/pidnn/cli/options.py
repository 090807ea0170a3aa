"""The options by which a command finds its daemon, and where it writes."""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, TextIO

import typer

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", "-c", help="The daemon's configuration, if not ./pidnn.toml."),
]
StateDirOption = Annotated[
    Path | None, typer.Option(envvar="PIDNN_STATE_DIR", help="The daemon's state folder.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]

OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", help="The file; or else standard output.")
]


def destination(path: Path | None, state_dir: Path | None = None) -> AbstractContextManager[TextIO]:
    from pidnn.logs.saving import check_destinations, replacing

    if path is None:
        return nullcontext(sys.stdout)
    check_destinations([path], state_dir.glob("history.db*") if state_dir else [])
    return replacing(path)
