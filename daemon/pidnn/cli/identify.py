"""`pidnn identify`: from a log to a model."""

import json
import re
from enum import StrEnum
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated

import typer

from pidnn.cli import log_options as options
from pidnn.errors import UsageError

if TYPE_CHECKING:
    from pidnn.identify.auto.families import Choices

app = typer.Typer()

OVERRUN = 2.0  # on a slow or busy machine the search stops at this multiple of its budget
LATEST_END = 40.0  # seconds after the command began, under the default budget
Signal = StrEnum("Signal", "steps noise prbs multisine chirp")


@app.command()
def identify(
    file: options.File,
    inputs: Annotated[
        list[str], typer.Option("--input", help="An input's column, by name or number. Repeat it.")
    ],
    outputs: Annotated[list[str], typer.Option("--output", help="An output's column. Repeat it.")],
    test: Annotated[
        Path | None, typer.Option(help="A second file to simulate. It has no say in the model.")
    ] = None,
    warm_up: Annotated[
        int, typer.Option(min=0, help="The test file's first outputs, which set the state.")
    ] = 20,
    predictions: Annotated[
        Path | None, typer.Option(help="Write the test file's free run here, as CSV.")
    ] = None,
    model: Annotated[
        str,
        typer.Option(
            help="auto, linear, state-space, hammerstein, wiener, wiener-hammerstein, "
            "arx, armax, narmax, bilinear, output-affine, rational, "
            "nnfir, nnarx, nnarmax1, nnarmax2, nnoe or ehh."
        ),
    ] = "auto",
    orders: Annotated[
        str | None, typer.Option(help="NA,NB or NA,NB,NC, for arx and those after it.")
    ] = None,
    delay: Annotated[
        list[int] | None, typer.Option(min=0, help="Rows of delay, once for each input.")
    ] = None,
    units: Annotated[
        int | None, typer.Option(min=1, max=60, help="Hidden units, or an EHH's later nodes.")
    ] = None,
    trainer: Annotated[
        str | None,
        typer.Option(help="gauss-newton, batch-backpropagation or recursive-backpropagation."),
    ] = None,
    next_test: Annotated[
        Path | None, typer.Option(help="Write inputs for a better experiment here, as CSV.")
    ] = None,
    signal: Annotated[Signal, typer.Option(help="Their shape.")] = Signal["steps"],
    seconds: Annotated[
        float | None, typer.Option(help="The time budget: by default 5 to 25, by the file's size.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed searches another way.")] = 0,
    save: Annotated[
        Path | None, typer.Option(help="The model file. By default it is named after the file.")
    ] = None,
    time: options.Time = None,
    period: options.Period = None,
    time_unit: options.TimeUnit = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    report: options.Report = None,
    no_report: options.NoReport = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Fit a dynamic model to a log."""
    began = monotonic()
    import numpy as np
    from threadpoolctl import threadpool_limits

    from pidnn.identify import automatic, excitation
    from pidnn.identify.budget import Budget
    from pidnn.identify.verdict import judge
    from pidnn.interface.messages import finite
    from pidnn.logs import model_file, saving, trial
    from pidnn.logs.reader import read_log
    from pidnn.report import identification_text as text
    from pidnn.report import terminal

    if predictions and not test:
        raise UsageError("--predictions needs --test, the file to simulate")
    if seconds is not None and not 0 < seconds <= 86400:
        raise UsageError("--seconds must be above 0, and at most a day")
    choices = _choices(orders, delay, units, trainer)
    unnamed, save = save is None, options.destination(save, file, "model.json")
    report = None if no_report else options.destination(report, file, "identify.html")
    saving.check_destinations([save, report, predictions, next_test], [file, test])
    count, columns = len(inputs), [*inputs, *outputs]
    read = partial(
        read_log,
        columns=columns,
        time=time or (),
        period=period,
        time_unit=time_unit,
        sheet=sheet,
        decimal=decimal,
    )
    logs = [log := read(file)]
    log.require_movement()
    if test:
        logs.append(read(test, resample_to=log.period if log.timed else None, known_as=log.names))
        trial.check_test(logs[1], count, warm_up)
    say = partial(typer.echo, err=as_json)
    for each in logs:
        typer.echo(f"{each.path.name}: {'; '.join(each.notes)}", err=True)
    if log.doubt:  # the model is the same in rows
        typer.echo(f"warning: the model gets no period, since {log.doubt}", err=True)

    u, y = log.record(count)
    with threadpool_limits(1):
        with terminal.progress() as show:
            automatic.compile_kernels()
            work = seconds or automatic.default_seconds(len(y), len(outputs))
            latest = max(5.0, LATEST_END - (monotonic() - began)) if seconds is None else np.inf
            found = automatic.identify(
                u,
                y,
                inputs=log.names[:count],
                outputs=log.names[count:],
                period=log.period if log.timed and not log.doubt else None,
                family=model.lower(),
                choices=choices,
                budget=Budget(work, monotonic, min(OVERRUN * work, latest)),
                rng=np.random.default_rng(seed),
                progress=show,
            )
        result = trial.run_trial(found.model, logs[1], warm_up) if test else None
        verdict = judge(found, u, y, result.relative_error if result else None)
        if as_json:
            typer.echo(json.dumps(finite(text.as_json(found, verdict, result, save))))
        say(f"{text.headline(verdict)}\n")
        if found.spikes:
            say(f"Wild readings replaced by their neighbours' median: {found.spikes}")
        say(f"Free-run error over each output's spread, after {found.tried} models:\n")
        say(terminal.columns(text.errors_table(found, verdict, result)) + "\n")
        if save:
            with saving.keeping_what_differs(save if unnamed else None) as kept:
                model_file.save_model(found.model, save)
            say(f"Model        {save}" + "".join(f"; the last is kept as {it}" for it in kept))
        if result:
            reach = ", up to the first gap or restart" if logs[1].timeline.gaps else ""
            for name, error, spread in zip(
                found.model.outputs, result.error, result.spread, strict=True
            ):
                if np.isfinite(error):
                    share = f", {error / spread:.2%} of its spread" if spread > 1e-9 * error else ""
                    say(f"Test         {name}: free-run error {error:.4g}{share}{reach}")
            if predictions:
                saving.write_text(
                    predictions, trial.predictions_csv(logs[1].names[count:], result.predictions)
                )
                say(f"Predictions  {predictions}")
        if next_test:
            rng, ranges = np.random.default_rng(seed), found.model.input_ranges.tolist()
            rise = max(found.model.rise_rows(i, len(y) // 4) for i in range(count))
            tests = [excitation.design(signal, low, high, rise, rng) for low, high in ranges]
            # Shifted, so that the inputs do not move together.
            moves = [np.roll(it, i * len(it) // count) for i, it in enumerate(tests)]
            saving.write_text(
                next_test, trial.predictions_csv(log.names[:count], np.transpose(moves))
            )
            say(f"Next test    {next_test}")
        if report:
            from pidnn.report.checks import checked_page

            saving.write_text(report, checked_page(found, verdict, result, logs, warm_up))
            say(f"Report       {report}")


def _choices(
    orders: str | None, delays: list[int] | None, units: int | None, trainer: str | None
) -> "Choices":
    from pidnn.identify.auto.families import Choices

    given = re.fullmatch(r"(\d{1,3})[, ]+(\d{1,3})(?:[, ]+(\d{1,3}))?", (orders or "").strip())
    if orders is not None and not given:
        raise UsageError(f"--orders takes NA,NB or NA,NB,NC, such as 2,2; not {orders!r}")
    na, nb, nc = (
        None if text is None else int(text) for text in (given.groups() if given else [None] * 3)
    )
    return Choices(na, nb, nc, tuple(delays) if delays else None, units, trainer)
