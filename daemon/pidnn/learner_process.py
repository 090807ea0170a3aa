"""The learner's own process, behind the standard executor interface.

It is a plain child process rather than a multiprocessing one, which would run the user's main
script a second time, and with it whatever that script does to a plant.
"""

import heapq
import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Job = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]

TIME_LIMIT = 300.0  # s; a first job that compiles on a slow, busy machine takes a minute or two
ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OPENBLAS", "OMP", "MKL")}


def queue_place(arguments: tuple[Any, ...]) -> float:
    """A job whose first argument has an `urgency` is queued as if it had come that many seconds
    sooner. So the neediest loop is served first, and none waits for ever."""
    return time.monotonic() - (getattr(arguments[0], "urgency", 0.0) if arguments else 0.0)


def answer_to(job: Job) -> bytes:
    """Its (result, error), pickled."""
    function, args, kwargs = job
    try:
        return pickle.dumps((function(*args, **kwargs), None))
    except Exception as error:
        return pickle.dumps((None, error))


class InlineExecutor(Executor):
    """Runs each job at once in the caller, so a run repeats exactly."""

    def submit(
        self, fn: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Result]:
        from threadpoolctl import threadpool_limits

        future: Future[Result] = Future()
        try:
            with threadpool_limits(1):
                future.set_result(fn(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


class LearnerProcess(Executor):
    """One niced child, started by the first job and again after a crash or a hang."""

    def __init__(self, time_limit: float = TIME_LIMIT) -> None:
        self._time_limit = time_limit
        self._queue: list[tuple[float, int, Future[Any], Job]] = []
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._child: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="pidnn-learner", daemon=True)
        self._thread.start()

    @property
    def pid(self) -> int | None:
        child = self._child
        return None if child is None else child.pid

    @property
    def backlog(self) -> int:
        return len(self._queue)

    def submit(
        self, fn: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Result]:
        future: Future[Result] = Future()
        with self._changed:
            if self._closed:
                future.set_exception(BrokenExecutor("the learner has been shut down"))
            else:
                job: Job = fn, args, kwargs
                heapq.heappush(self._queue, (queue_place(args), next(self._order), future, job))
                self._changed.notify()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Jobs are pure, so those that are not done are simply dropped."""
        with self._changed:
            self._closed, dropped, self._queue = True, self._queue, []
            self._changed.notify()
            if self._child is not None:
                self._child.kill()
        for _, _, future, _ in dropped:
            future.cancel()
        if wait:
            self._thread.join()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closed)
                if self._closed:
                    break
                _, _, future, job = heapq.heappop(self._queue)
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._run(job))
                except Exception as error:
                    future.set_exception(error)
        self._bury()

    def _living_child(self) -> "subprocess.Popen[bytes]":
        if self._child is None or self._child.poll() is not None:
            self._bury()
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={
                    **os.environ,
                    **ONE_THREAD,
                    "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
                },
            )
        if self._closed:
            self._child.kill()
        return self._child

    def _run(self, job: Job) -> Any:
        message = pickle.dumps(job)
        child = self._living_child()
        assert child.stdin is not None and child.stdout is not None
        watchdog = threading.Timer(self._time_limit, child.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            child.stdin.write(message)
            child.stdin.flush()
            result, error = pickle.load(child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._bury()
            raise BrokenExecutor("its process died or hung, and will be started again") from None
        finally:
            watchdog.cancel()
        if error is not None:
            raise error
        return result

    def _bury(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            with suppress(OSError), child:
                child.kill()


def _work() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its parent closes the pipe
    if sys.platform != "win32":
        os.nice(10)
    if sys.platform == "linux":  # a real-time parent's priority is inherited
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    jobs, answers, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            answers.write(answer_to(pickle.load(jobs)))
            answers.flush()
    os._exit(0)  # an answer that nobody is left to read need not be flushed


if __name__ == "__main__":
    _work()
