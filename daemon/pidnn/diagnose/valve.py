"""How much better a valve that sticks explains a pv than one that is free.

The valve stays until the output is `band` away from it, and then jumps to within `slip` of the
output. With slip = band that is backlash. Whatever is linear in the loop is regressed out first.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pidnn.diagnose.recording import Series

PV_LAGS, VALVE_LAGS = 6, 10  # rows
BANDS = np.geomspace(0.06, 1.0, 12)  # of the output's usual swing, from its lowest to its highest
SLIPS = (0.0, 0.5, 1.0)  # of the band


@dataclass(frozen=True)
class ValveFit:
    band: float  # in the output's units
    slip: float
    improvement: float  # the log of the surprise with a free valve, over that with this one
    typical: float  # the same for the median valve that was tried: any bend may help a little
    agreement: float  # from -1 to 1: whether the pv follows this valve, or goes against it
    surprises: Series  # of the linear model, for the last rows

    @property
    def dead_band(self) -> float:
        """How far the output must turn back before the valve follows."""
        return self.band + self.slip


def valve_positions(output: list[float], band: float, slip: float) -> Series:
    positions, stem = [], output[0]
    for wanted in output:
        if wanted - stem > band:
            stem = wanted - slip
        elif stem - wanted > band:
            stem = wanted + slip
        positions.append(stem)
    return np.array(positions)


def _past(values: Series, lags: int) -> Series:
    """Columns of values[k - 1], values[k - 2], ...: the output of row k has seen that row's pv."""
    return np.asarray(sliding_window_view(values[:-1], VALVE_LAGS)[:, ::-1][:, :lags])


def fit_valve(output: Series, pv: Series, setpoint: Series, swing: float) -> ValveFit:
    """The output raises the pv."""
    wanted, listed = pv[VALVE_LAGS:], output.tolist()
    own = _past(pv, PV_LAGS), _past(output, VALVE_LAGS), _past(setpoint, 3)
    linear = np.column_stack([*own, np.ones(len(wanted))])
    values, vectors = np.linalg.eigh(linear.T @ linear)
    kept = values > 1e-11 * values[-1]
    basis = linear @ (vectors[:, kept] / np.sqrt(values[kept]))
    surprises = wanted - basis @ (basis.T @ wanted)
    total, spare = surprises @ surprises + 1e-12, max(len(wanted) - kept.sum(), 2 * VALVE_LAGS)

    def judged(band: float, share: float) -> tuple[float, float, float, float]:
        gap = np.ascontiguousarray(
            _past(valve_positions(listed, band, share * band) - output, VALVE_LAGS)
        )
        shared, along = basis.T @ gap, surprises @ gap
        gram = gap.T @ gap
        gram += 1e-6 * np.diag(gram.diagonal() + 1e-9) - shared.T @ shared
        weights = np.linalg.solve(gram, along)
        left = max(1 - weights @ along / total, 1e-6) * spare / (spare - VALVE_LAGS)
        steps = np.cumsum(weights)  # roughly, the pv's first answer to a jump of the valve
        return -float(np.log(left)), band, share, float(steps.sum() / (abs(steps).sum() + 1e-12))

    tried = [judged(band * swing, share) for band in BANDS for share in SLIPS]
    typical, best = float(np.median([it[0] for it in tried])), max(tried)
    for step in (0.12, 0.05, 0.02):  # the moment of each jump depends closely on the band
        _, band, share, _ = best
        near = [(band * (1 + step * it), share) for it in (-1, 1)]
        near += [(band, float(np.clip(share + 2 * step * it, 0, 1))) for it in (-1, 1)]
        best = max(best, *(judged(*it) for it in near))
    improvement, band, share, agreement = best
    return ValveFit(band, share * band, improvement, typical, agreement, surprises)
