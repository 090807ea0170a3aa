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
    setpoint: Annotated[
        str | None, typer.Option(help="The setpoint's column, if it is not found by its name.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", help="Another column that acts on the pv. It may repeat."),
    ] = None,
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
    from threadpoolctl import threadpool_limits

    from pidnn.learn import tuning
    from pidnn.logs.reader import LogFile, Reading
    from pidnn.logs.saving import check_destinations, write_text
    from pidnn.logs.step_test import read_test
    from pidnn.report import tuning_text as text
    from pidnn.report.terminal import columns

    if not all(0 < span < math.inf for span in (output_span, 1 if pv_span is None else pv_span)):
        raise UsageError("--pv-span and --output-span must be above 0")
    span_ratio = None if pv_span is None else pv_span / output_span
    spans = None if pv_span is None else (pv_span, output_span)
    report = None if no_report else options.destination(report, file, "tune.html")
    check_destinations([report], [file])
    source = LogFile(file, Reading(time or (), period, time_unit, sheet, decimal))
    with threadpool_limits(1):
        test = read_test(source, output, pv, setpoint, inputs or ())
    typer.echo(f"Log     {'; '.join(test.notes)}", err=as_json)

    result: tuning.Tuning | tuning.Refusal
    try:
        with threadpool_limits(1):
            result = test.tune(ms=ms, derivative=derivative, loop_period=loop_period)
    except tuning.Refusal as refusal:
        result = refusal
    else:
        if as_json:
            found = text.as_json(result, span_ratio, test.names[2:])
            typer.echo(json.dumps(found | {"notes": test.notes}))
        else:
            units = text.units_line(test.names, spans)
            typer.echo(f"Model   {text.model_line(result.fit)}")
            typer.echo(f"Fit     explains {result.fit.explained:.1%} of the pv's variance\n")
            typer.echo(columns(text.model_table(result.fit, test.names[2:])))
            typer.echo(f"\nAction  {text.action_line(result)}")
            typer.echo(f"Gains   {units}\nMargins {text.robustness_line(result)}\n")
            typer.echo(columns(text.forms_table(result.gains, span_ratio)))
            typer.echo(
                "\nFor a pidnn loop, in place of its own lines. A shorter period does too:\n\n"
                f"{text.configuration_block(result)}\n"
            )
    if report:
        from pidnn.report.page import data_section
        from pidnn.report.tuning import tuning_page

        data = data_section(test.names, test.period, test.signals, test.notes)
        title = f"Tuning {test.names[0]} to {test.names[1]}, from {file.name}"
        write_text(report, tuning_page(title, data, result, test.names, spans))
        typer.echo(f"Report  {report}", err=as_json)
    if isinstance(result, tuning.Refusal):
        raise result
