"""`pidnn export`: history as CSV."""

import math
import re
import sys
import time
from datetime import date, datetime
from typing import Annotated

import typer

from pidnn.cli.options import ConfigOption, OutputOption, StateDirOption, destination
from pidnn.errors import PidnnError, UsageError
from pidnn.interface.local import find_state_dir

app = typer.Typer()

SECONDS_IN = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


def moment(option: str, text: str | None, otherwise: float) -> float:
    if text is None:
        return otherwise
    ago = re.fullmatch(r"(\d+(?:[.,]\d+)?) ?([a-z]+)", text.strip().lower())
    if ago and ago[2] in SECONDS_IN:
        return time.time() - float(ago[1].replace(",", ".")) * SECONDS_IN[ago[2]]
    try:
        if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", text := text.strip()):  # today
            text = f"{date.today()} {'0' * (text[1] == ':')}{text}"
        return datetime.fromisoformat(text.upper()).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(
            f"{option} takes a time such as 2027-01-31 14:00, or how long ago: 30m, 8h, 7d"
        ) from None


@app.command()
def export(
    loop: Annotated[str | None, typer.Argument(help="Needed if there are several.")] = None,
    output: OutputOption = None,
    since: Annotated[
        str | None, typer.Option(help="A local time (2027-01-31 14:00), or how long ago (8h).")
    ] = None,
    until: Annotated[str | None, typer.Option(help="The same; or else the newest.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every value: gains and so on.")] = False,
    events: Annotated[
        bool, typer.Option("--events", help="The audit trail, alarms and decisions instead.")
    ] = False,
    config: ConfigOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Write a loop's history as CSV, for `pidnn tune`, `identify` or a spreadsheet."""
    from pidnn.gateway.history.export import write_events, write_samples
    from pidnn.gateway.history.reader import loop_names
    from pidnn.gateway.history.schema import reading

    start, end = moment("--since", since, -math.inf), moment("--until", until, math.inf)
    if start >= end:
        raise UsageError("--since must be earlier than --until")
    if output and output.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UsageError(
            f"this writes CSV, which spreadsheets open: use {output.with_suffix('.csv')}"
        )
    folder = find_state_dir(config, state_dir)
    with reading(folder) as database:
        if not (names := loop_names(database)) and not events:
            raise PidnnError(f"{folder} has no samples yet")
        if loop is None and len(names) == 1 and not events:
            loop = names[0]
        if loop not in names and not (events and loop is None):
            raise UsageError(f"name a loop that has history: {', '.join(names[:20])}")
        with destination(output, folder) as file:
            if loop is None or events:
                count = write_events(database, loop, start, end, file)
            else:
                count = write_samples(database, loop, start, end, every, file)
            if not count:
                raise PidnnError("there is no history in that time")
    if output is not None:
        print(f"Wrote {count} rows to {output}.", file=sys.stderr)
