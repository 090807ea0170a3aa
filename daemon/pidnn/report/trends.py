"""Closed-loop runs, plotted side by side."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pidnn.errors import PidnnError
from pidnn.report.page import thinned
from pidnn_sim.plants import Plant
from pidnn_sim.story import Event

MAX_POINTS = 8000  # across a plot
CLOSE_UP = 5  # events
COLOURS = ("#d9822b", "#9a9a9a", "#1f6fb2")  # the last run is the one that matters


def plot_runs(
    path: Path,
    plant: Plant,
    events: Sequence[Event],
    traces: Mapping[str, NDArray[Any]],
    promotions: Sequence[int],
) -> None:
    """The whole of each run, and its last events close up."""
    steps = [event.steps for event in events]
    setpoints = np.repeat(np.array([event.setpoint for event in events], np.float32), steps)
    labels = [f"{signal.name} ({signal.unit})" for signal in (plant.pv, plant.output)]
    period, close_up = plant.period, sum(steps[-CLOSE_UP:])
    figure = Figure(figsize=(14, 8), layout="constrained")
    figure.suptitle(f"{plant.name}: {plant.summary}")
    grid = figure.subplots(3, 2, sharex="col", width_ratios=(3, 2), height_ratios=(3, 2, 1))
    minutes = np.arange(len(setpoints), dtype=np.float32) * (period / 60)
    for axes, shown in zip(grid.T, (slice(None), slice(-close_up, None)), strict=True):
        axes[0].plot(
            *thinned(minutes[shown], setpoints[shown], MAX_POINTS), "k", lw=0.6, label="setpoint"
        )
        for (name, trace), colour in zip(traces.items(), COLOURS[-len(traces) :], strict=True):
            for plot, column in zip(axes, ("pv", "output", "kp"), strict=True):
                points = thinned(minutes[shown], trace[column][shown], MAX_POINTS)
                plot.plot(*points, color=colour, lw=0.9, label=name)
        axes[-1].set_xlabel("minutes")
    for plot, label in zip(grid[:, 0], (*labels, "kp"), strict=True):
        plot.set_ylabel(label)
    marks = minutes[np.array(promotions, dtype=int) - 1]
    grid[2, 0].plot(marks, np.zeros(len(marks)), "k^", ms=4, label="new gains")
    grid[2, 0].legend(handles=grid[2, 0].lines[-1:], loc="upper right")
    grid[0, 0].legend(loc="upper right", ncols=4)
    grid[0, 1].set_title("the last events", fontsize="medium")
    try:
        figure.savefig(path, dpi=100)
    except OSError as error:
        raise PidnnError(f"cannot write {path}: {error.strerror}") from None
