"""Checks that run with every step: on the sensor and on the plant."""

from pidnn.control.model import clip
from pidnn.control.settings import Alarm, Mode
from pidnn.nn.jit import Record, inner_kernel

BAD_PV, OVER_RANGE = int(Alarm.BAD_PV), int(Alarm.OVER_RANGE)
NO_RESPONSE, RUNAWAY = int(Alarm.NO_RESPONSE), int(Alarm.RUNAWAY)
WRONG_DIRECTION, SAFE = int(Alarm.WRONG_DIRECTION), int(Mode.SAFE)

RANGE_SLACK = 0.05  # transmitters read a little past their range
MAX_WALK = 0.2  # a plant leaves its range in smaller steps than this; a broken sensor jumps
NOISE_FLOOR = 5e-5  # a quantised pv can stand quite still
NOISE_BAND = 5.0  # standard deviations that noise alone does not reach

EXCURSION = 0.02  # an error that the output must be seen to work on
EFFORT = 0.1  # a change of drive that any working plant answers
WRONG_WAY = 0.05  # pv lost under full output, in a loop that has never been seen to work
RUNAWAY_DISTANCE = 0.25  # the same in a loop that has; less may be an ordinary overload


@inner_kernel
def noise_band(loop: Record) -> float:
    return float(NOISE_BAND * max(loop.watch.noise, NOISE_FLOOR))


@inner_kernel
def screen_pv(loop: Record, pv: float, ticks: float) -> float:
    """The pv to control on, or NaN. One that has walked out of range counts as the range's end."""
    watch = loop.watch
    loop.alarms &= ~(BAD_PV | OVER_RANGE)
    change = pv - watch.reading
    if -RANGE_SLACK <= pv <= 1.0 + RANGE_SLACK:
        # |second difference| averages 1.95 deviations. Clipped, it takes no move for noise.
        bend = clip(abs(change - watch.reading_change) / 1.95, 0.0, noise_band(loop))
        if loop.law.primed:
            watch.noise += 0.01 * (bend - watch.noise)
        watch.over_range_for = 0.0
    elif (
        watch.bad_for == 0.0
        and abs(change) <= MAX_WALK
        and watch.over_range_for <= max(loop.setup.hold_time, 2 * loop.setup.patience)
    ):
        loop.alarms |= OVER_RANGE
        watch.over_range_for += ticks
    else:
        loop.alarms |= BAD_PV
        watch.bad_for += ticks if watch.bad_for > 0.0 else 1.0
        return float("nan")
    watch.reading, watch.reading_change, watch.bad_for = pv, change, 0.0
    return min(max(pv, -RANGE_SLACK), 1.0 + RANGE_SLACK)


@inner_kernel
def restart_push(loop: Record) -> None:
    watch = loop.watch
    watch.push_pv, watch.push_drive = loop.law.pv, loop.law.drive
    watch.push_age = watch.limit_age = watch.worst = 0.0


@inner_kernel
def watch_plant(loop: Record) -> None:
    """Raise an alarm when the pv ignores the output or runs from it, and latch where that helps."""
    watch, law, patience = loop.watch, loop.law, loop.setup.patience
    gap = law.target - law.pv
    if abs(gap) < EXCURSION + loop.setup.deadband:
        loop.alarms &= ~(NO_RESPONSE | RUNAWAY)
        watch.calm_for += law.error != 0.0
        # Positive feedback cannot come back to its setpoint, nor stay near it for long.
        watch.direction_proven |= watch.calm_for > (patience if watch.push else 10 * patience)
        restart_push(loop)
        return
    watch.calm_for = 0.0
    if gap * watch.push <= 0.0:
        watch.push = 1.0 if gap > 0.0 else -1.0
        restart_push(loop)
        watch.push_drive -= law.drive_change  # the kick of a setpoint step is effort too
    lost = watch.push * (watch.push_pv - law.pv)
    watch.worst = max(watch.worst, lost)
    watch.limit_age = watch.limit_age + 1.0 if loop.saturated == watch.push else 0.0
    if watch.push * (law.drive - watch.push_drive) > EFFORT:
        watch.push_age += 1.0
    loop.alarms &= ~(NO_RESPONSE | RUNAWAY)
    if watch.push_age > 3 * patience and max(-lost, watch.worst) < noise_band(loop):
        loop.alarms |= NO_RESPONSE
    if watch.limit_age <= patience or lost < watch.worst - noise_band(loop):
        return
    if not watch.direction_proven and watch.push_age > patience and lost > WRONG_WAY:
        loop.alarms |= WRONG_DIRECTION
        loop.mode = SAFE
    elif lost > RUNAWAY_DISTANCE:
        loop.alarms |= RUNAWAY
        # Falling under full drive is a sensor off its pipe. Rising, the output is best left
        # where it is, fighting.
        if watch.push > 0.0:
            loop.mode = SAFE
