"""The state folder, which one daemon holds at a time.

Writing happens in a thread of its own, so a slow or full disk never holds up a tick.
"""

import asyncio
import contextlib
import fcntl
import os
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pidnn.errors import PidnnError
from pidnn.interface.local import LOCK_NAME
from pidnn.service import saved
from pidnn.service.saved import ForeignStateError, StateError

RETRY_AFTER = 2.0  # s


class Store:
    def __init__(self, folder: Path) -> None:
        """Takes the folder for this process, or raises PidnnError."""
        self.folder = folder
        self.problem = ""  # why the last save failed
        self._waiting: dict[str, tuple[Mapping[str, Any], Any]] = {}
        self._on_saved: list[Callable[[], object]] = []
        self._changed = threading.Condition()
        self._closed = False
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(folder / LOCK_NAME, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise PidnnError(f"cannot use {folder} as state_dir: {error.strerror}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise PidnnError(
                f"another daemon is using {folder}: stop it, or give this one its own state_dir"
            ) from None
        threading.Thread(target=self._write_forever, name="store", daemon=True).start()

    def load(self, name: str, identity: Mapping[str, Any]) -> Any:
        """What was saved under this name, or None. A file that cannot be used is kept aside."""
        with self._changed:
            if name in self._waiting and self._waiting[name][0] == identity:
                return self._waiting[name][1]
        try:
            return saved.read(self._path(name), identity)
        except ForeignStateError as error:
            aside = saved.shelf_of(self._path(name), error.identity)
            with contextlib.suppress(OSError):
                self._path(name).rename(aside)
            error.args = (f"{error}, and is kept as {aside} for when that edit is undone",)
            raise
        except StateError as error:
            raise self.set_aside(name, str(error)) from None

    def take_back(self, name: str, identity: Mapping[str, Any]) -> Any:
        """What an edit set aside, now that the loop is again as it was; or None."""
        shelf = saved.shelf_of(self._path(name), identity)
        with contextlib.suppress(StateError, OSError):
            if (content := saved.read(shelf, identity)) is not None:
                shelf.replace(self._path(name))
                self.save(name, identity, content)  # in place of any that is still waiting
                return content
        return None

    def peek(self, name: str, identity: Mapping[str, Any]) -> Any:
        """What was last saved, if it is sound and has this much of an identity; or None."""
        with self._changed:
            if name in self._waiting:
                whose, content = self._waiting[name]
                return content if all(whose[key] == it for key, it in identity.items()) else None
        with contextlib.suppress(StateError):
            return saved.read(self._path(name), identity)
        return None

    def set_aside(self, name: str, reason: str) -> StateError:
        path = self._path(name)
        aside = path.with_name(f"{path.name}.{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.kept")
        with contextlib.suppress(OSError):
            path.rename(aside)
        return StateError(f"{reason}, and is kept as {aside}")

    def save(self, name: str, identity: Mapping[str, Any], content: Any) -> None:
        """Returns at once. `content` must not be changed afterwards."""
        with self._changed:
            self._waiting[name] = identity, content
            self._changed.notify()

    async def flushed(self, patience: float) -> bool:
        """Wait until all that was given so far is on the disk, or has failed, or time is up."""
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        with self._changed:
            self._on_saved.append(lambda: loop.call_soon_threadsafe(done.set))
            self._changed.notify()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(done.wait(), patience)
        return done.is_set() and not self.problem

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        os.close(self._lock)

    def _path(self, name: str) -> Path:
        return saved.path_of(self.folder, name)

    def _write_forever(self) -> None:
        while True:
            with self._changed:
                if not self._on_saved and not self._closed and (self.problem or not self._waiting):
                    self._changed.wait(RETRY_AFTER if self.problem else None)
                if self._closed:
                    return
                batch, callbacks, self._on_saved = dict(self._waiting), self._on_saved, []
            self._write_all(batch)
            for callback in callbacks:
                with contextlib.suppress(RuntimeError):  # its event loop has ended
                    callback()

    def _write_all(self, batch: Mapping[str, tuple[Mapping[str, Any], Any]]) -> None:
        problem = ""
        for name, entry in batch.items():
            try:
                saved.write(self._path(name), *entry)
            except OSError as error:
                problem = f"{self._path(name)}: {error.strerror}"
                continue
            with self._changed:
                if self._waiting[name] is entry:
                    del self._waiting[name]
        self.problem = problem
