"""`pidnn export`: history as CSV."""

import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from pidnn.cli.moments import moment
from pidnn.cli.options import ConfigOption, OutputOption, StateDirOption, destination
from pidnn.errors import PidnnError, UsageError
from pidnn.interface.local import find_state_dir

app = typer.Typer()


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
    start, end = moment("--since", since, -math.inf), moment("--until", until, math.inf)
    if start >= end:
        raise UsageError("--since must be earlier than --until")
    if output and output.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UsageError(
            f"this writes CSV, which spreadsheets open: use {output.with_suffix('.csv')}"
        )
    folder = find_state_dir(config, state_dir)
    if events:
        count = _export_events(folder, loop, start, end, output)
    else:
        count = _export_samples(folder, loop, start, end, every, output)
    if output is not None:
        print(f"Wrote {count} rows to {output}.", file=sys.stderr)


def _export_events(
    folder: Path, loop: str | None, start: float, end: float, output: Path | None
) -> int:
    from pidnn.gateway.history.export import recorded_events, write_events

    if not (events := recorded_events(folder, loop, start, end)):
        names = {it.loop for it in recorded_events(folder, None, -math.inf, math.inf) if it.loop}
        if loop is not None and loop not in names:
            raise UsageError(f"name a loop that has events: {', '.join(sorted(names)[:20])}")
        raise PidnnError("there is no history in that time")
    with destination(output, folder) as file:
        write_events(events, file)
    return len(events)


def _export_samples(
    folder: Path, loop: str | None, start: float, end: float, every: bool, output: Path | None
) -> int:
    from pidnn.gateway.history.export import in_utc, write_samples
    from pidnn.gateway.history.reader import loop_names
    from pidnn.gateway.history.schema import reading

    with reading(folder) as database:
        if not (names := loop_names(database)):
            raise PidnnError(f"{folder} has no samples yet")
        if loop is None and len(names) == 1:
            loop = names[0]
        if loop is None or loop not in names:
            raise UsageError(f"name a loop that has history: {', '.join(names[:20])}")
        with destination(output, folder) as file:
            count, lost = write_samples(database, loop, start, end, every, file)
            for first, last in lost:
                span = f"from {in_utc(first)} to {in_utc(last)}"
                print(f"warning: the history {span} is damaged, and left out", file=sys.stderr)
            if not count:
                raise PidnnError("there is no history in that time")
    return count
