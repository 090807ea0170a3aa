"""The page that `pidnn identify` writes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pidnn.identify.automatic import Identification
from pidnn.identify.dataset import Dataset
from pidnn.identify.ehh import Ehh
from pidnn.identify.ensemble.model import Model
from pidnn.identify.polynomial import Polynomial
from pidnn.identify.pruning import PruningCurve
from pidnn.identify.validation import LAGS, Validation, input_importance
from pidnn.nn.jit import Floats
from pidnn.report.page import MEASURED, MODEL, OTHER, Section, correlogram, row_times, trend

MOST_PLOTTED = 6  # outputs


@dataclass(frozen=True)
class Checked:
    """A record, and how the model did on it after the warm-up."""

    name: str
    u: Floats
    y: Floats
    warm_up: int
    validation: Validation


def model_sections(
    found: Identification, checks: Sequence[Checked], extra: Sequence[Section]
) -> list[Section]:
    """The first check is on the training data, and the last has its residuals shown."""
    model = found.model
    errors = [
        [
            "record",
            "output",
            "one step",
            f"{checks[0].validation.steps} steps",
            "free run",
            "free run / spread",
            "final prediction error",
        ]
    ]
    for check in checks:
        v = check.validation
        for i, name in enumerate(model.outputs):
            sizes = [f"{values[i]:.3g}" for values in (v.one_step, v.k_step, v.free_run)]
            errors.append(
                [
                    check.name,
                    name,
                    *sizes,
                    f"{v.free_run[i] / v.spread[i]:.1%}",
                    f"{v.final_prediction_error[i]:.3g}",
                ]
            )
    return [
        Section(
            "Errors",
            "On each file's longest stretch with no gap, and over the spread of that stretch. Root "
            "mean squares, in each output's unit. The final prediction error is a variance.",
            table=errors,
        ),
        *(_fit_section(model, check) for check in checks),
        _residual_section(model, checks[-1]),
        _importance_section(model, checks[0]),
        *_family_sections(found, checks[0]),
        *([_pruning_section(found.pruning)] if found.pruning else []),
        *extra,
        _members_section(model),
    ]


def _fit_section(model: Model, check: Checked) -> Section:
    section = Section(
        f"Fit on {check.name}",
        f"The model is given the inputs, and the outputs of the first {check.warm_up} rows only.",
    )
    times = row_times(len(check.y), model.period)
    with section.plot(min(len(model.outputs), MOST_PLOTTED)) as grid:
        for i, (axes,) in enumerate(grid):
            trend(axes, times, check.y[:, i], MEASURED, "measured")
            trend(axes, times[check.warm_up :], check.validation.simulated[:, i], MODEL, "free run")
            axes.set_title(model.outputs[i])
        grid[-1, 0].set_xlabel("s" if model.period else "row")
    return section


def _residual_section(model: Model, check: Checked) -> Section:
    section = Section(
        f"Residuals on {check.name}",
        "Where the model has taken all that there is, the one-step errors' correlations stay "
        "within the band. Correlation with an input at positive lags is dynamics that it missed; "
        "at negative lags it is feedback. The input with the most is shown.",
    )
    v, lags = check.validation, np.arange(-LAGS, LAGS + 1.0)
    with section.plot(min(len(model.outputs), MOST_PLOTTED), 3) as grid:
        for i, (left, middle, right) in enumerate(grid):
            errors = check.y[check.warm_up :, i] - v.simulated[:, i]
            trend(left, row_times(len(errors), model.period), errors, MEASURED)
            left.set(
                title=f"{model.outputs[i]}: free-run error", xlabel="s" if model.period else "row"
            )
            correlogram(
                middle, lags[LAGS + 1 :], v.autocorrelation[i, 1:], v.bound, "autocorrelation"
            )
            worst = int(np.abs(v.cross_correlation[i]).max(axis=1).argmax())
            correlogram(
                right, lags, v.cross_correlation[i, worst], v.bound, f"with {model.inputs[worst]}"
            )
    return section


def _importance_section(model: Model, check: Checked) -> Section:
    section = Section(
        "Input importance",
        "How far the free run moves when one input is held at its mean, "
        "as a share of the output's spread.",
    )
    importance = input_importance(model, check.u[:3000], check.y[:3000], check.warm_up)[
        :MOST_PLOTTED
    ]
    with section.plot(height=1.1 + 0.16 * importance.size) as ((axes,),):
        places = np.arange(len(model.inputs))
        for i, shares in enumerate(importance):
            axes.barh(
                places + 0.8 * (i + 0.5) / len(importance) - 0.4,
                100 * shares,
                0.8 / len(importance),
                label=model.outputs[i],
            )
        axes.set_yticks(places, model.inputs)
        axes.set_position([0.2, *axes.get_position().bounds[1:2], 0.78, axes.get_position().height])
        axes.invert_yaxis()
        axes.set_xlabel("%")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=MOST_PLOTTED, borderpad=0)
    return section


def _family_sections(found: Identification, check: Checked) -> list[Section]:
    model, own = found.model, found.predictor
    inputs, outputs = list(model.inputs), list(model.outputs)
    if isinstance(own, Polynomial):
        return [
            Section(
                "Terms",
                "Each signal has zero mean and unit spread here.",
                notes=own.equations(inputs, outputs),
            )
        ]
    if not isinstance(own, Ehh):
        return []
    names = own.lags.names(inputs, outputs)
    parts = own.anova(
        Dataset(model.input_scaling.apply(check.u), model.output_scaling.apply(check.y))
    )
    rows = [
        [" with ".join(names[i] for i in key), *(f"{size:.1%}" for size in sizes)]
        for key, sizes in parts.items()
    ]
    return [
        Section(
            "ANOVA",
            "The spread of each part of the network, as a share of the output's.",
            table=[["regressors", *outputs], *rows[:25]],
        )
    ]


def _pruning_section(curve: PruningCurve) -> Section:
    section = Section(
        "Pruning",
        "The leading network's errors as Optimal Brain Surgeon removes its weights, "
        "from right to left.",
    )
    with section.plot(height=2.6) as ((axes,),):
        for errors, colour, label in (
            (curve.training_errors, OTHER, "training"),
            (curve.validation_errors, MODEL, "held back"),
        ):
            axes.plot(curve.sizes, 100 * np.array(errors), ".-", color=colour, label=label)
        axes.axvline(
            curve.sizes[curve.best], color=MEASURED, linestyle=":", label="least held-back error"
        )
        top = 105 * min(
            6 * min(curve.validation_errors), max(curve.validation_errors + curve.training_errors)
        )
        axes.set(
            xlabel="weights", ylabel="% of spread", ylim=(0, top if 0 < top < np.inf else None)
        )
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3, borderpad=0)
    return section


def _members_section(model: Model) -> Section:
    rows = [
        [model.outputs[output], f"{share:.0%}", member.name, str(member.size)]
        for member in model.members
        for output, share in zip(member.outputs, member.shares, strict=True)
        if share
    ]
    rows.sort(key=lambda row: model.outputs.index(row[0]))
    thinning = f" One step of each is {model.stride} rows." if model.stride > 1 else ""
    return Section(
        "The model",
        f"Each output is a weighted average of these.{thinning}",
        table=[["output", "share", "structure", "weights"], *rows],
    )
