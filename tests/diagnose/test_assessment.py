from dataclasses import replace

import numpy as np
import pytest

from fixtures.faulty_loops import CAUSES, faulty_loop
from fixtures.troubled_loops import troubled
from pidnn.diagnose.assessment import assess
from pidnn.diagnose.comparison import compare
from pidnn.diagnose.recording import Cause, Recording
from pidnn.diagnose.sources import find_groups, with_source

NAMED = [it.value for it in Cause if it is not Cause.UNKNOWN]


@pytest.mark.parametrize("cause", NAMED)
def test_each_cause_is_named_whatever_the_units_and_the_direction(cause):
    loop = troubled(cause)
    other = Recording(cause, 30.0, 7 * loop.pv, 100 - loop.output, 7 * loop.setpoint)
    for found in map(assess, (loop, other)):
        assert found.main.cause == cause
        assert found.main.evidence and found.main.action
        assert (found.priority > 0) == (cause != "none")


def test_a_valves_dead_band_and_a_cycles_period_are_measured():
    assert assess(troubled("stiction")).main.size == pytest.approx(5.0, rel=0.15)
    assert assess(troubled("external")).cycle.period == pytest.approx(40 * np.pi, rel=0.03)


@pytest.mark.parametrize("cause", ["none", "stiction", "external"])
def test_gaps_and_a_missing_setpoint_change_nothing(cause):
    loop = troubled(cause)
    pv = np.where(np.arange(4000) % 900 < 25, np.nan, loop.pv)
    assert assess(replace(loop, pv=pv, setpoint=None)).main.cause == cause


@pytest.mark.parametrize("rows", [0, 1, 2, 50])
def test_a_short_record_is_not_judged(rows):
    found = assess(troubled("stiction").between(0, rows))
    assert (found.main.cause, found.priority) == (Cause.UNKNOWN, 0)


@pytest.mark.parametrize("seed", range(60))
def test_no_signals_raise(seed):
    rng = np.random.default_rng(seed)
    steps = np.arange(400.0)
    shapes = [0 * steps, steps, steps % 2, steps > 200, steps * np.nan, rng.normal(size=400)]
    shapes += [np.where(steps % 3, np.nan, steps), np.sin(steps / 9) * 1e20, steps == 7]
    signals = [np.array(shapes[it], float) for it in rng.integers(len(shapes), size=3)]
    loop = Recording("odd", 1.0, *signals)
    assert 0 <= assess(loop).priority <= 100
    assert compare(loop.between(0, 200), loop.between(200, 400)).reason


def test_loops_that_the_network_was_not_trained_on():
    right = {}
    for cause in CAUSES:
        loops = filter(None, (faulty_loop(cause, seed) for seed in range(60)))
        said = [assess(Recording("", 1.0, it.pv, it.output, it.setpoint)) for it in loops]
        right[cause] = np.mean([it.main.cause in (cause, Cause.NOISE) for it in said])
    assert right["none"] >= 0.9
    assert np.mean(list(right.values())) > 0.75


def test_a_sticky_valve_is_named_as_the_source_of_its_neighbours_swings():
    source = troubled("stiction", loads=1.0, slip=0.0)
    upset = 5 * (source.pv - 50)
    loops = [replace(troubled(seed=it, loads=0.5, upstream=upset), name=f"n{it}") for it in (1, 2)]
    found = [*map(assess, [*loops, source, troubled("aggressive"), troubled()])]
    (group,) = find_groups(found)
    assert (group.source, set(group.members)) == ("stiction", {"stiction", "n1", "n2"})
    main = with_source(found[0], group).main
    assert main.cause is Cause.EXTERNAL and "Repair stiction" in main.action


def test_one_period_by_chance_makes_no_group():
    waves = [8 * np.sin(np.arange(4000) / time) for time in (10, 10.4)]
    assert not find_groups([assess(troubled(upstream=it)) for it in waves])


@pytest.mark.parametrize(
    ("factor", "loads", "verdict"),
    [(1.0, 3.0, "better"), (0.1, 3.0, "worse"), (0.3, 3.0, "same"), (0.3, 0.9, "cannot tell")],
)
def test_two_periods_are_compared_unless_their_loads_differ(factor, loads, verdict):
    before = troubled(rows=30_000, factor=0.3)
    found = compare(before, troubled(rows=30_000, seed=1, factor=factor, loads=loads), band=0.5)
    assert found.verdict == verdict
    assert ("loads were" in found.reason) == (verdict == "cannot tell")
    assert found.before.in_band == pytest.approx(np.mean(abs(before.pv - 50) <= 0.5))
    assert found.before.travel == pytest.approx(np.abs(np.diff(before.output)).mean() * 3600, 0.01)


def test_a_standing_offset_is_not_healthy():
    loop = troubled("none")
    found = assess(replace(loop, setpoint=loop.setpoint + 20 * np.std(loop.setpoint - loop.pv)))
    assert found.main.cause == Cause.SLUGGISH and "below its setpoint" in found.main.evidence


def steered(seed, setpoint, manual):
    """A well-tuned PI on a lag with dead time. In manual its output is a little off."""
    random, rows = np.random.default_rng(seed), []
    pv, load, integral, pipe = 0.0, 0.0, 0.0, [0.0] * 4
    for wanted, by_hand in zip(setpoint, manual, strict=True):
        error = wanted - (reading := pv + 0.05 * random.normal())
        integral = 3.0 - 0.8 * error if by_hand else integral + error / 15
        pipe.append(integral + 0.8 * error)
        load = 0.99 * load + 0.04 * random.normal()
        pv += 0.08 * (1.5 * (pipe[-4] + load) - pv)
        rows.append((50 + reading, 45 + pipe[-1]))
    return Recording("", 5.0, *np.array(rows).T, 50 + setpoint, manual.astype(float))


@pytest.mark.parametrize("seed", range(4))
def test_the_return_from_manual_and_unlogged_setpoint_steps_accuse_nobody(seed):
    rows = np.arange(2000)
    assert assess(steered(seed, 0.0 * rows, (rows > 600) & (rows < 900))).main.cause == Cause.NONE
    stepped = replace(steered(seed, 10.0 * (rows // 400 % 2), rows < 0), setpoint=None)
    assert assess(stepped).main.cause in (Cause.NONE, Cause.UNKNOWN)
