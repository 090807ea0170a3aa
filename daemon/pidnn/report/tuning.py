"""The page that `pidnn tune` writes."""

from collections.abc import Sequence

import numpy as np

from pidnn.identify.low_order.fit import ProcessFit
from pidnn.learn.tuning import Refusal, Tuning, closed_loop_steps
from pidnn.report import tuning_text as text
from pidnn.report.page import MEASURED, MODEL, OTHER, Section, render, trend

MS_EXPLAINED = (
    "Ms, the peak sensitivity, is the most by which the loop magnifies any disturbance. "
    "1.2 is calm, 1.5 is a safe choice, and above 2 the loop rings."
)


def tuning_page(
    title: str,
    data: Section,
    result: Tuning | Refusal,
    names: Sequence[str],
    spans: tuple[float, float] | None,
) -> str:
    """`names` are the output's, the pv's and any other inputs'."""
    if isinstance(result, Refusal):
        untrusted = [_model_section(result.fit, "Model, not trusted", names)] if result.fit else []
        sections = [data, *untrusted]
        return render(title, str(result).replace("no gains", "No gains", 1), sections, refused=True)
    gains, span_ratio = result.gains, spans[0] / spans[1] if spans else None
    kp, ti, td = map(text.short, (gains.kp, gains.ti, gains.td))
    verdict = (
        f"kp {kp} units of {names[0]} per unit of {names[1]}, ti {ti} s, td {td} s. "
        f"The controller is {text.action_line(result)}."
    )
    sections = [
        Section(
            "Gains",
            "One controller in each vendor's form. Use the row that your controller's manual has.",
            notes=[
                f"{text.units_line(names, spans)}.",
                f"They suit a controller that runs every {text.short(result.period)} s, or faster.",
                f"{text.robustness_line(result)}.",
                MS_EXPLAINED,
            ],
            table=text.forms_table(gains, span_ratio),
        ),
        Section(
            "For pidnn",
            "Put these keys in the loop's section of the configuration.",
            code=text.configuration_block(result),
        ),
        closed_loop_section(result),
        _model_section(result.fit, "Model", names),
        data,
    ]
    return render(title, verdict, sections)


def closed_loop_section(tuning: Tuning) -> Section:
    section = Section(
        "Predicted closed-loop response",
        "A fixed PID with the recommended gains, on a low-order model and with no output limits. "
        "The pale lines are other models that the record allows.",
        table=text.alternatives_table(tuning),
    )
    titles = ("pv, setpoint step of 1", "output, setpoint step of 1", "pv, load of 1 output unit")
    with section.plot(1, 3, height=2.6) as grid:
        models = [(model, 0.15) for model in tuning.fit.plausible[:8]] + [(tuning.fit.model, 1.0)]
        for model, alpha in models:
            times, *responses = closed_loop_steps(model, tuning.gains, tuning.period)
            for axes, response in zip(grid[0], responses, strict=True):
                every = 1 + len(times) // 500
                axes.plot(times[::every], response[::every], color=OTHER, alpha=alpha)
        for axes, title in zip(grid[0], titles, strict=True):
            axes.set(title=title, xlabel="s", xlim=(0, times[-1]))
    return section


def _model_section(fit: ProcessFit, title: str, names: Sequence[str]) -> Section:
    explained = max(fit.explained, 0)
    words = (
        f"{text.model_line(fit).capitalize()}. It explains {explained:.1%} of the pv's variance."
    )
    section = Section(title, words, table=text.model_table(fit, names[2:]))
    with section.plot(2, height=2.2) as ((above,), (below,)):
        trend(above, fit.times, fit.measured, MEASURED, "measured")
        trend(above, fit.times, fit.fitted, MODEL, "model, free run")
        above.set_title("Fit")
        trend(below, fit.times, np.asarray(fit.measured - fit.fitted), MEASURED)
        below.set(title="Residuals", xlabel="s")
    return section
