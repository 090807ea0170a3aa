"""`pidnn assess`: which loops do badly, and why."""

import json
import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from pidnn.cli import log_options as options
from pidnn.cli.options import ConfigOption, StateDirOption
from pidnn.errors import UsageError

app = typer.Typer()

MOST_EXPLAINED = 20  # loops in the terminal; the report has them all
Column = Annotated[str | None, typer.Option(help="Its column, if it is not found by its name.")]


@app.command()
def assess(
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="Logs, or folders of them. With none, the daemon's history."),
    ] = None,
    pv: Column = None,
    output: Column = None,
    setpoint: Column = None,
    mode: Column = None,
    loops: Annotated[
        list[str] | None, typer.Option("--loop", help="Only this loop. It may repeat.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(help="A time (2027-01-31 14:00), or how long ago (8h).")
    ] = None,
    until: Annotated[str | None, typer.Option(help="The same; or else the newest.")] = None,
    split: Annotated[
        str | None, typer.Option(help="Compare the time after this with the time before.")
    ] = None,
    before: Annotated[
        list[Path] | None, typer.Option(help="Compare with this earlier log. It may repeat.")
    ] = None,
    band: Annotated[
        float | None, typer.Option(help="The error that counts as in band, in the pv's unit.")
    ] = None,
    time: options.Time = None,
    period: options.Period = None,
    time_unit: options.TimeUnit = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    config: ConfigOption = None,
    state_dir: StateDirOption = None,
    report: options.Report = None,
    no_report: options.NoReport = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a list of objects.")] = False,
) -> None:
    """Rank loops, and give each a cause and an action."""
    from pidnn.cli.assess_inputs import Selection, from_files, from_history, logs_in
    from pidnn.interface.local import find_state_dir
    from pidnn.interface.messages import finite
    from pidnn.logs.reader import Reading
    from pidnn.logs.saving import check_destinations, write_text
    from pidnn.report import assessment_text as text
    from pidnn.report.terminal import columns

    if band is not None and not 0 < band < math.inf:
        raise UsageError("--band must be above 0")
    if before and (split or not files):
        raise UsageError("--before goes with files, and not with --split")
    if files and (config or state_dir):
        raise UsageError("give files, or a daemon with --config or --state-dir, but not both")
    paths, earlier = logs_in(files or []), logs_in(before or [])
    name = paths[0] if len(paths) == 1 else Path("loops")
    report = None if no_report else options.destination(report, name, "assess.html")
    check_destinations([report], [*paths, *earlier])
    selection = Selection(tuple(loops or ()), since, until, split, band)
    if paths:
        given = {"pv": pv, "output": output, "setpoint": setpoint, "mode": mode}
        named = {role: column for role, column in given.items() if column}
        reading = Reading(time or (), period, time_unit, sheet, decimal)
        found, problems = from_files(paths, earlier, reading, named, selection)
    else:
        found, problems = from_history(find_state_dir(config, state_dir), selection), []
    results = text.ranked(found)

    if as_json:
        print(json.dumps(finite(text.as_json(results))))
    else:
        print(f"{text.summary(results)}\n\n{columns(text.table(results))}\n")
        for result in [it for it in results if text.needs_work(it)][:MOST_EXPLAINED]:
            for finding in result.loop.findings:
                print(f"{result.loop.name}: {finding.evidence}\n  {finding.action}")
        for part in (*text.group_lines(results), columns(text.comparison_table(results))):
            if part:
                print(f"\n{part}")
    if report:
        from pidnn.report.assessment import assessment_page

        left_out = [f"Left out: {it}" for it in problems]
        write_text(report, assessment_page("Assessment of control loops", results, left_out))
        print(f"\nReport  {report}", file=sys.stderr if as_json else sys.stdout)
    for problem in problems:
        print(f"warning: left out: {problem}", file=sys.stderr)
