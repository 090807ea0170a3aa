"""Writing the private files of the state folder."""

import os
from functools import partial
from pathlib import Path


def write_private(path: Path, content: bytes) -> None:
    """A kill or a power cut at any moment leaves the old file or the new one. Raises OSError.

    The caller holds the folder's lock.
    """
    draft = path.with_suffix(".draft")
    with open(draft, "wb", opener=partial(os.open, mode=0o600)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
