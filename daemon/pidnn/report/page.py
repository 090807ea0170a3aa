"""One HTML page with its plots inside, which loads nothing and runs no script."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pidnn.nn.jit import Floats

MEASURED, MODEL, OTHER = "#55606e", "#d9541e", "#1f6fb2"
MOST_POINTS = 1600
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser sets the text, in any script
    "svg.hashsalt": "pidnn",
    "text.parse_math": False,
    "font.size": 9,
    "lines.linewidth": 1.1,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ed",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}
TEMPLATE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ title }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1d232b; background: #fff;
       max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin-top: 2.2rem; border-bottom: 1px solid #d5dae0; }
.verdict { padding: .7rem 1rem; background: #eef5fb; border-left: 4px solid #1f6fb2; }
.refused { background: #fdf0ea; border-color: #d9541e; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; margin: .8rem 0; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .2rem 1.4rem .2rem 0; border-bottom: 1px solid #e6e9ed; }
pre { background: #f4f6f8; padding: .8rem; overflow-x: auto; }
img { width: 100%; }
</style></head><body>
<h1>{{ title }}</h1>
<p class="verdict{{ ' refused' if refused }}">{{ verdict }}</p>
{% for section in sections %}<h2>{{ section.title }}</h2>
{% if section.text %}<p>{{ section.text }}</p>{% endif %}
{% if section.notes %}<ul>{% for note in section.notes %}<li>{{ note }}</li>{% endfor %}</ul>
{% endif %}
{% if section.table %}<div class="scroll"><table>{% for row in section.table %}<tr>
{% set tag = 'th' if loop.first else 'td' %}
{% for cell in row %}<{{ tag }}>{{ cell }}</{{ tag }}>{% endfor %}</tr>{% endfor %}</table></div>
{% endif %}
{% if section.code %}<pre>{{ section.code }}</pre>{% endif %}
{% if section.image %}<img alt="{{ section.title }}" src="{{ section.image }}">{% endif %}
{% endfor %}</body></html>
"""


@dataclass
class Section:
    title: str
    text: str = ""
    notes: Sequence[str] = ()
    table: Sequence[Sequence[str]] = ()
    code: str = ""
    image: str = field(default="", repr=False)

    @contextmanager
    def plot(self, rows: int = 1, columns: int = 1, height: float = 1.9) -> Iterator[Any]:
        """A grid of axes, which becomes the section's picture."""
        # Glyphs that matplotlib's own font lacks are no matter: it only measures with it.
        with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
            total = rows * height + 0.2
            figure = Figure((10, total))
            margins = {"left": 0.075, "right": 0.98, "top": 1 - 0.3 / total, "bottom": 0.45 / total}
            spacing = {"hspace": 0.62 / (height - 0.62), "wspace": 0.22}
            yield figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins | spacing)
            picture = io.BytesIO()
            figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
        self.image = "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()


def render(title: str, verdict: str, sections: Sequence[Section], refused: bool = False) -> str:
    template = jinja2.Template(TEMPLATE, autoescape=True, trim_blocks=True)
    return str(template.render(title=title, verdict=verdict, sections=sections, refused=refused))


def row_times(rows: int, period: float | None) -> Floats:
    return np.arange(rows, dtype=np.float64) * (period or 1.0)


def thinned(times: NDArray[Any], values: NDArray[Any], most: int) -> tuple[Floats, Floats]:
    """A long line keeps each stretch's extremes, so that spikes still show."""
    size = 2 * len(values) // most
    if size > 1:
        blocks = values[: len(values) // size * size].reshape(-1, size)
        ends = np.sort(np.column_stack([blocks.argmin(axis=1), blocks.argmax(axis=1)]), axis=1)
        kept = (ends + size * np.arange(len(blocks))[:, None]).ravel()
        times, values = times[kept], values[kept]
    return times, values


def trend(axes: Any, times: Floats, values: Floats, colour: str, label: str = "") -> None:
    axes.plot(*thinned(times, values, MOST_POINTS), color=colour, label=label)
    axes.margins(x=0)
    if label:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3, borderpad=0)


def correlogram(axes: Any, lags: Floats, values: Floats, bound: float, title: str) -> None:
    axes.axhspan(-bound, bound, color=OTHER, alpha=0.15, linewidth=0)
    axes.vlines(lags, 0, values, color=MEASURED, linewidth=2)
    axes.set(title=title, xlabel="lag, rows")


def data_section(
    names: Sequence[str], period: float | None, columns: Floats, notes: Sequence[str]
) -> Section:
    section = Section("Data", notes=notes)
    with section.plot(min(len(names), 10), height=1.5) as grid:
        for (axes,), name, values in zip(grid, names, columns.T, strict=False):
            trend(axes, row_times(len(values), period), values, MEASURED)
            axes.set_title(name)
        grid[-1, 0].set_xlabel("s" if period else "row")
    return section
