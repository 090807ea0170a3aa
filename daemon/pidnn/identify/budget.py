"""The time that a search may spend."""

from collections.abc import Callable


class Budget:
    """Seconds of work, counted from the sizes of the sums done, so that a search is repeatable.

    On a slow or busy machine the clock, if one is given, cuts the search short at `limit` seconds.
    """

    def __init__(
        self, seconds: float, clock: Callable[[], float] | None = None, limit: float | None = None
    ) -> None:
        self.seconds, self.work = seconds, 0.0
        self._clock, self._limit = clock, limit or seconds
        self._started = clock() if clock else 0.0

    def charge(self, seconds: float) -> None:
        self.work += seconds

    def charge_regression(self, rows: int, columns: int, times: int = 1) -> None:
        self.charge(times * (1e-4 + rows * columns * (5e-9 + 4e-11 * columns) + 3e-11 * columns**3))

    @property
    def used(self) -> float:
        """The share that is spent."""
        elapsed = self._clock() - self._started if self._clock else 0.0
        return max(self.work / self.seconds, elapsed / self._limit)
