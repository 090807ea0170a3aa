"""The options of every command that reads a log."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Unit(StrEnum):
    MILLISECONDS = "ms"
    SECONDS = "s"
    MINUTES = "min"
    HOURS = "h"
    DAYS = "d"


File = Annotated[Path, typer.Argument(help="A CSV, TSV, text or XLSX file.", show_default=False)]
Time = Annotated[
    list[str] | None,
    typer.Option(
        "--time", help="The time column, if it is not found. Twice for a date and a time."
    ),
]
Period = Annotated[
    float | None, typer.Option(help="Seconds between rows, for a file with no clock.")
]
TimeUnit = Annotated[
    Unit | None,
    typer.Option(
        case_sensitive=False, help="Of a time column of numbers, or of the last field in 12:30."
    ),
]
Sheet = Annotated[str | None, typer.Option(help="The workbook's sheet.")]
Decimal = Annotated[str | None, typer.Option(help="'.' or ',', where the file leaves it open.")]
Report = Annotated[
    Path | None, typer.Option(help="The HTML report. By default it is named after the file.")
]
NoReport = Annotated[bool, typer.Option("--no-report", help="Write no report.")]


def destination(given: Path | None, source: Path, ending: str) -> Path | None:
    """The path that was given, or one in the current folder if that can be written."""
    if given is None and not os.access(Path.cwd(), os.W_OK):
        print(f"warning: this folder is read-only, so no {ending} is written", file=sys.stderr)
        return None
    return given or Path(f"{source.stem[:80]}-{ending}")
