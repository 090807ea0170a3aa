"""The two layers between a loop and a device.

A `Link` is one connection, which reads and writes numbers at points. A `Port` is what a group of
loops sees each tick: their measurements in, their outputs out. Neither lets a fault of the wire
escape into the tick: a value that could not be read is NaN, with the reason in words.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pidnn.config.links import LinkSettings, Point
from pidnn.control.forms import Gains
from pidnn.control.settings import MAX_SIGNALS
from pidnn.errors import PidnnError

Floats: TypeAlias = NDArray[np.float64]

FIRST_RETRY = 0.1  # s
SLOWEST_RETRY = 2.0  # s, however long the outage
CONNECT_TIMEOUT = 3.0  # s
HALF_OPEN_AFTER = 2  # time-outs in a row, before a connection that looks open is taken for dead


class LinkError(PidnnError):
    """An exchange with a device failed."""


def default_timeout(period: float, shared: bool) -> float:
    """On a shared bus, a dead device's time-out and the rest after it take half a period."""
    return min(max(period / 4, 0.025), 1.0) if shared else min(max(0.8 * period, 0.25), 2.0)


class Reader(ABC):
    """Reads a fixed list of points with as few requests as it can."""

    def __init__(self, count: int) -> None:
        self.values: Floats = np.full(count, np.nan)
        self.stamps: Floats = np.full(count, np.nan)  # changes with each new sample, if known
        self.problems: dict[int, str] = {}
        self.unanswered: set[int] = set()  # those of the problems where the device was silent

    @abstractmethod
    async def read(self) -> None: ...


class Writer(ABC):
    """Writes absolute values to a fixed list of points."""

    @abstractmethod
    async def write(self, values: Floats) -> dict[int, str]:
        """Write each value that is not NaN. Returns the points that failed, with the reason."""

    @abstractmethod
    def stored(self, values: Floats) -> Floats:
        """What the device holds after these values are written, given its data types."""


class Link(ABC):
    def __init__(self, name: str, settings: LinkSettings, period: float, devices: int) -> None:
        self.name, self.settings = name, settings
        self.fit(period, devices)
        self.pause = settings.pause
        self.problem = "not connected yet"  # empty while connected
        self.connections = 0  # each after an outage, in which the device may have restarted
        self.tried = asyncio.Event()  # the first attempt to connect has ended
        self._lost = asyncio.Event()

    def fit(self, period: float, devices: int) -> None:
        """Suit the time-out to the link's fastest loop, and to how many devices share it."""
        self._period, self._devices = period, devices
        self.timeout = self.settings.timeout or default_timeout(period, devices > 1)

    @abstractmethod
    def reader(self, points: Sequence[Point]) -> Reader: ...

    @abstractmethod
    def writer(self, points: Sequence[Point]) -> Writer: ...

    @abstractmethod
    async def _connect(self) -> None:
        """Raises LinkError."""

    @abstractmethod
    async def _disconnect(self) -> None: ...

    def drop(self, reason: str) -> None:
        """Give up on this connection, and have a new one made."""
        self.problem = self.problem or reason
        self._lost.set()

    async def maintain(self) -> None:
        """Keep the link connected until cancelled. No tick ever waits for a connection."""
        delay = FIRST_RETRY
        task = asyncio.current_task()
        assert task is not None
        # Python 3.11's wait_for swallows a cancellation that comes just as a connection ends.
        while not task.cancelling():
            try:
                await self._connect()
                if task.cancelling():
                    return
                self._lost.clear()
                self.problem, delay = "", FIRST_RETRY
                self.connections += 1
                self.tried.set()
                await self._lost.wait()
            except LinkError as error:
                self.problem = str(error)
                self.tried.set()
            finally:
                await self._disconnect()
            await asyncio.sleep(delay)
            delay = min(2 * delay, SLOWEST_RETRY)


# One row for each loop, in engineering units. NaN is a value that is bad or that the loop lacks.
READING = np.dtype(
    [
        ("pv", "f8"),
        ("applied", "f8"),  # the output that really reaches the plant
        ("held", "f8"),  # what an analogue output's own register holds
        ("setpoint", "f8"),  # the PLC's own
        ("feedforward", "f8"),
        ("running", "f8"),  # 0 while the plant is not
        ("plc_auto", "f8"),  # 0 while the PLC's own switch is in manual
        ("measured", "f8", MAX_SIGNALS),
        ("gains", "f8", 3),  # of the PLC's own PID: kp, ti, td in the ideal form
        ("reachable", "?"),  # the output's device answered, so a write may follow
        ("overridden", "?"),  # the device will not follow our output now, so the loop tracks it
    ]
)
NO_READING = tuple(False if READING[name].kind == "b" else np.nan for name in READING.names or ())


class Port(ABC):
    """The input and output of loops that share a period and their devices."""

    def __init__(self, count: int) -> None:
        self.readings = np.array([NO_READING] * count, READING)
        self.manual = np.zeros(count, bool)  # set by the caller: an operator sets the output
        self.latched = np.zeros(count, bool)  # likewise: it is to stay, with nobody watching
        self.refusing = np.zeros(count, bool)  # not reachable, though the device does answer
        self.unwritten = np.zeros(count, bool)  # the last write of its output failed
        self.frozen = np.full(count, np.nan)  # the value at which a pv is known to have stopped
        self.problems: dict[int, str] = {}  # by row: what is wrong, for the operator's alarm

    @abstractmethod
    async def read(self, now: float) -> None:
        """Fill `readings` and `problems` afresh. It never writes. `now` is monotonic seconds."""

    @abstractmethod
    async def write(self, outputs: Floats, setpoints: Floats, now: float) -> None:
        """Called after each read and step, unless every loop only observes.

        An output is NaN for a loop that must not be driven. A failure goes into `problems`.
        """

    @abstractmethod
    async def write_gains(self, row: int, gains: Gains) -> None:
        """Give the PLC's own PID these gains and confirm that it has them, or raise LinkError."""

    @abstractmethod
    async def release(self, rows: Sequence[int]) -> None:
        """These loops stop: leave their devices fit to be on their own. It never raises."""

    def inherit(self, earlier: "Port") -> None:  # noqa: B027
        """After a reload this port replaces that one, for some or all of its loops."""
