"""A tuning in words and tables, for the terminal, the report and JSON alike."""

import math
from collections.abc import Sequence
from typing import Any

from pidnn.control.forms import Form, Gains, TimeUnit, to_form
from pidnn.identify.low_order.fit import FIELDS, ProcessFit
from pidnn.learn.tuning import Tuning, sampled
from pidnn.tuning.rules import amigo, simc

VENDOR_FORMS: tuple[tuple[Form, TimeUnit, str, tuple[str, str, str]], ...] = (
    ("ideal", "seconds", "ideal (ISA), seconds", ("Kc {}", "Ti {} s", "Td {} s")),
    ("ideal", "minutes", "ideal (ISA), minutes", ("Kc {}", "Ti {} min", "Td {} min")),
    ("parallel", "seconds", "parallel", ("Kp {}", "Ki {} /s", "Kd {} s")),
    ("series", "seconds", "series (interacting)", ("Kc {}", "Ti {} s", "Td {} s")),
    ("repeats", "minutes", "repeats a minute", ("Kc {}", "{} /min", "Td {} min")),
    ("band", "seconds", "proportional band", ("{} %", "Ti {} s", "Td {} s")),
)


def short(value: float) -> str:
    """Three figures, with no exponent for the sizes that people type."""
    return f"{float(f'{value:.3g}'):.10g}"


def model_line(fit: ProcessFit) -> str:
    model = fit.model
    time_constant, dead_time = model.first_order()
    gain = f"gain {short(model.gain)}" + (" a second" if model.integrating else "")
    lag = "" if model.integrating else f", time constant {short(time_constant)} s"
    return f"{model.kind}; {gain}{lag}, apparent dead time {short(dead_time)} s"


def model_table(fit: ProcessFit, inputs: Sequence[str]) -> list[list[str]]:
    model, rows = fit.model, [["parameter", "estimate", "95 % confidence"]]
    names = {
        "gain": "gain",
        "dead_time": "pure dead time, s",
        "lag": "sum of lags, s" if model.inertia else "lag, s",
    }
    names |= {"inertia": "product of lags, s^2", "third_lag": "third lag, s", "lead": "lead, s"}
    for field, name in names.items():
        if getattr(model, field) or field == "dead_time":
            rows.append(
                [name, short(getattr(model, field)), " to ".join(map(short, fit.interval(field)))]
            )
    others = zip(inputs, fit.others, strict=True)
    return rows + [[f"gain from {name}", short(other.gain), ""] for name, other in others]


def action_line(tuning: Tuning) -> str:
    if tuning.output_raises_pv:
        return "reverse acting, as for a heater: the output must fall when the pv rises"
    return "direct acting, as for a cooler: the output must rise when the pv rises"


def units_line(names: Sequence[str], spans: tuple[float, float] | None) -> str:
    """`names` begin with the output's and the pv's; `spans` are the pv's and the output's."""
    if spans is None:
        return (
            f"P is in units of {names[0]!r} per unit of {names[1]!r}. If your controller works "
            "in per cent of its ranges, give --pv-span and --output-span"
        )
    return f"P is in per cent of the spans: {spans[0]:g} for the pv and {spans[1]:g} for the output"


def robustness_line(tuning: Tuning) -> str:
    found = tuning.margins
    return (
        f"Ms {found.ms:.2f} (up to {max(tuning.worst_ms, found.ms):.2f} on other likely models), "
        f"gain margin {short(found.gain_margin)}, phase margin {found.phase_margin:.0f} degrees"
    )


def forms_table(gains: Gains, span_ratio: float | None) -> list[list[str]]:
    """In per cent of the spans if they are known, as a DCS has it; else in the log's units."""
    rows = [["form", "P", "I", "D"]]
    for form, unit, name, patterns in VENDOR_FORMS:
        cells = list(
            map(str.format, patterns, map(short, to_form(gains, form, unit, span_ratio or 1.0)))
        )
        if form == "band" and span_ratio is None:
            cells[0] = f"{short(100 / gains.kp)} pv units per 100 of output"
        rows.append([name, *cells])
    return rows


def alternatives_table(tuning: Tuning) -> list[list[str]]:
    rows = [["rule", "kp", "ti, s", "td, s", "Ms", "gain margin", "phase margin"]]
    model = tuning.fit.model
    time_constant, dead_time = model.first_order()
    process = (model.gain, time_constant, dead_time + tuning.period / 2)
    for name, gains in (
        ("recommended", tuning.gains),
        ("SIMC PI", simc(*process, integrating=model.integrating)),
        ("AMIGO PID", amigo(*process, integrating=model.integrating)),
    ):
        found = sampled(model, tuning.period).margins(gains)
        margins = [f"{found.ms:.2f}", short(found.gain_margin), f"{found.phase_margin:.0f}"]
        rows.append(
            [
                name,
                *map(short, (gains.kp, gains.ti, gains.td)),
                *(margins if found.stable else ["unstable", "", ""]),
            ]
        )
    return rows


def configuration_block(tuning: Tuning) -> str:
    gains = tuning.gains
    values = {"period": tuning.period, "kp": gains.kp, "ti": gains.ti, "td": gains.td}
    lines = [f"{key} = {float(f'{value:.4g}')}" for key, value in values.items()]
    return "\n".join([*lines, f"output_raises_pv = {str(tuning.output_raises_pv).lower()}"])


def as_json(tuning: Tuning, span_ratio: float | None, inputs: Sequence[str]) -> dict[str, Any]:
    fit, model, gains = tuning.fit, tuning.fit.model, tuning.gains
    time_constant, dead_time = model.first_order()
    margins = ("ms", "gain_margin", "phase_margin", "delay_margin")
    return {
        "gain": model.gain,
        "time_constant": None if model.integrating else time_constant,
        "dead_time": dead_time,
        "integrating": model.integrating,
        "kp": gains.kp,
        "ti": gains.ti,
        "td": gains.td,
        "output_raises_pv": tuning.output_raises_pv,
        "action": "reverse" if tuning.output_raises_pv else "direct",
        "period": tuning.period,
        **{name: _finite(getattr(tuning.margins, name)) for name in margins},
        "worst_ms": _finite(tuning.worst_ms),
        "explained": fit.explained,
        "model": {"kind": model.kind, **{name: getattr(model, name) for name in FIELDS}},
        "confidence": {name: fit.interval(name) for name in FIELDS},
        "inputs": {name: it.gain for name, it in zip(inputs, fit.others, strict=True)},
        "forms": {
            f"{form}_{unit}": to_form(gains, form, unit, span_ratio or 1.0)
            for form, unit, _, _ in VENDOR_FORMS
        },
    }


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
