"""The private `access` folder inside the state folder."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from pidnn.errors import PidnnError


def access_folder(state_dir: Path) -> Path:
    return state_dir / "access"


@contextlib.contextmanager
def changing(state_dir: Path) -> Iterator[Path]:
    """The folder, held against other commands and the gateway."""
    folder = access_folder(state_dir)
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        folder.chmod(0o700)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield folder
        finally:
            os.close(descriptor)
    except OSError as error:
        raise PidnnError(f"cannot use {folder}: {error.strerror}") from None
