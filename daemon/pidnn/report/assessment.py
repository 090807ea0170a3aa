"""The page that `pidnn assess` writes."""

import base64
from collections.abc import Sequence

import numpy as np

from pidnn.diagnose.recording import Series
from pidnn.diagnose.words import TITLES, duration
from pidnn.report import assessment_text as text
from pidnn.report.assessment_text import Result
from pidnn.report.page import MEASURED, MODEL, OTHER, Section, render

WIDTH, HEIGHT, LEFT, PANEL = 960, 270, 80, 100  # of a plot, in pixels
METHOD = (
    "Each cause is judged from the setpoint, the pv (the measurement) and the output alone. "
    "Confirm it on the plant before you spend money. Travel is the sum of the output's moves, "
    "which is what wears a valve. Stiction is a valve that sticks until it is pushed hard, and "
    "then jumps. Backlash is a gap that the output must cross each time it turns back."
)


def assessment_page(title: str, results: Sequence[Result], notes: Sequence[str] = ()) -> str:
    sections = [Section("All loops, the worst first", notes=notes, table=text.table(results))]
    if lines := text.group_lines(results):
        sections.append(Section("Loops that oscillate together", notes=lines))
    if table := text.comparison_table(results):
        words = "Each figure goes from the earlier period to the later, in automatic only."
        sections.append(Section("Before and after", words, table=table))
    for rank, result in enumerate(results, 1):
        pairs = zip(result.loop.findings, result.excerpts, strict=True)
        for finding, excerpt in pairs if text.needs_work(result) else ():
            heading = f"{rank}. {result.loop.name}: {TITLES[finding.cause].lower()}"
            said = [f"How sure: {finding.sureness}.", f"What to do: {finding.action}"]
            sections.append(Section(heading, finding.evidence, said, image=_plot(excerpt)))
    sections.append(Section("How to read this", METHOD))
    return render(title, text.summary(results), sections, any(map(text.needs_work, results)))


def _plot(excerpt: Series) -> str:
    """Drawn directly: a plotting library takes a tenth of a second, and there may be a thousand."""
    times, setpoint, pv, output = excerpt
    across = LEFT + (times - times[0]) / (np.ptp(times) or 1.0) * (WIDTH - LEFT - 10)
    parts = []
    panels = {"pv and setpoint": {OTHER: setpoint, MEASURED: pv}, "output": {MODEL: output}}
    for top, (label, lines) in zip((20, 45 + PANEL), panels.items(), strict=True):
        low, high = np.nanmin([*lines.values()]), np.nanmax([*lines.values()])
        parts += [
            f'<path d="M{LEFT} {top}H{WIDTH - 10}v{PANEL}H{LEFT}z" fill="#f7f8fa"/>',
            _label(LEFT, top - 5, label, "start"),
            _label(LEFT - 6, top + 10, f"{high:.5g}", "end"),
            _label(LEFT - 6, top + PANEL, f"{low:.5g}", "end"),
        ]
        for colour, values in lines.items():
            down, known = top + PANEL * (high - values) / (high - low or 1.0), np.isfinite(values)
            pens = np.where(np.append(False, known[:-1]), "L", "M")[known]
            path = "".join(map("{}{:.1f} {:.1f}".format, pens, across[known], down[known]))
            parts.append(f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="1.2"/>')
    parts.append(_label(LEFT, HEIGHT - 8, f"{duration(times[0])} into the record", "start"))
    parts.append(_label(WIDTH - 10, HEIGHT - 8, f"{duration(np.ptp(times))} later", "end"))
    picture = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        f'viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="12">'
        f"{''.join(parts)}</svg>"
    )
    return "data:image/svg+xml;base64," + base64.b64encode(picture.encode()).decode()


def _label(x: int, y: int, words: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'
