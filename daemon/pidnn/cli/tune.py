"""`pidnn tune`: from a log to gains."""

import json
import math
from typing import Annotated

import typer

from pidnn.cli import log_options as options
from pidnn.errors import UsageError

app = typer.Typer()


@app.command()
def tune(
    file: options.File,
    pv: Annotated[str, typer.Option(help="The measurement's column, by name or number.")],
    output: Annotated[str, typer.Option(help="The controller output's column.")],
    time: options.Time = None,
    period: options.Period = None,
    ms: Annotated[float, typer.Option(help="Peak sensitivity: 1.2 is calm, 2 is lively.")] = 1.5,
    derivative: Annotated[
        bool | None, typer.Option("--pid/--pi", help="By default a PID only where it pays.")
    ] = None,
    loop_period: Annotated[
        float | None, typer.Option(help="The controller's period in seconds, if not the log's.")
    ] = None,
    pv_span: Annotated[
        float | None, typer.Option(help="For vendor forms in per cent of range.")
    ] = None,
    output_span: Annotated[float, typer.Option(help="Goes with --pv-span.")] = 100.0,
    time_unit: options.TimeUnit = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    report: options.Report = None,
    no_report: options.NoReport = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Find PID gains from a step test or a loop's history."""
    import numpy as np
    from threadpoolctl import threadpool_limits

    from pidnn.identify.records import stuck_rows
    from pidnn.learn import tuning
    from pidnn.logs.reader import read_log
    from pidnn.logs.saving import check_destinations, write_text
    from pidnn.report import tuning_text as text
    from pidnn.report.terminal import columns

    if not all(0 < span < math.inf for span in (output_span, 1 if pv_span is None else pv_span)):
        raise UsageError("--pv-span and --output-span must be above 0")
    span_ratio = None if pv_span is None else pv_span / output_span
    report = None if no_report else options.destination(report, file, "tune.html")
    check_destinations([report], [file])
    log = read_log(
        file,
        [output, pv],
        time=time or (),
        period=period,
        time_unit=time_unit,
        sheet=sheet,
        decimal=decimal,
    )
    log.require_movement()
    if not log.timed:
        raise UsageError(
            f"{file.name} has no time column that could be found. Give the seconds between "
            "rows with --period, or name the column with --time"
        )
    if log.doubt:
        raise UsageError(log.doubt)
    signals, notes = np.hstack(log.record(1)), list(log.notes)
    if (stuck := stuck_rows(signals[:, 1], signals[:, 0])).any():
        signals[stuck, 1] = np.nan
        notes.append(f"{log.names[1]!r} is frozen or clipped in {stuck.sum():,} rows, left out")
    typer.echo(f"Log     {'; '.join(notes)}", err=as_json)

    result: tuning.Tuning | tuning.Refusal
    try:
        with threadpool_limits(1):
            result = tuning.tune(
                log.period,
                signals[:, 0],
                signals[:, 1],
                ms=ms,
                derivative=derivative,
                loop_period=loop_period,
            )
    except tuning.Refusal as refusal:
        result = refusal
    else:
        if as_json:
            typer.echo(json.dumps(text.as_json(result, span_ratio) | {"notes": notes}))
        else:
            units = "per cent of the ranges" if span_ratio else "the log's units"
            typer.echo(f"Model   {text.model_line(result.fit)}")
            typer.echo(f"Fit     explains {result.fit.explained:.1%} of the pv's variance\n")
            typer.echo(columns(text.model_table(result.fit)))
            typer.echo(f"\nGains   in {units}; {text.robustness_line(result)}\n")
            typer.echo(columns(text.forms_table(result.gains, span_ratio)))
            typer.echo(
                "\nFor a pidnn loop, in place of its own lines. A shorter period does too:\n\n"
                f"{text.configuration_block(result)}\n"
            )
    if report:
        from pidnn.report.page import data_section
        from pidnn.report.tuning import tuning_page

        data = data_section(log.names, log.period, signals, notes)
        title = f"Tuning {log.names[0]} to {log.names[1]}, from {file.name}"
        write_text(report, tuning_page(title, data, result, span_ratio))
        typer.echo(f"Report  {report}", err=as_json)
    if isinstance(result, tuning.Refusal):
        raise result
