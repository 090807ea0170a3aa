"""Write results without harming what is already there."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from pidnn.errors import PidnnError, UsageError


def check_destinations(destinations: Iterable[Path | None], sources: Iterable[Path | None]) -> None:
    """Before any long work: each has a folder, and is neither a source nor another result."""
    taken = {source.resolve() for source in sources if source}
    for path in filter(None, destinations):
        if path.resolve() in taken:
            raise UsageError(
                f"{path} is already read or written by this command; pick another name"
            )
        if path.is_dir() or not path.parent.is_dir():
            raise UsageError(f"cannot write {path}: it must be a file in a folder that exists")
        taken.add(path.resolve())


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """A file that is written whole or not at all."""
    special = path.exists() and not path.is_file()  # a pipe or a device cannot be replaced
    draft = path if special else path.resolve().with_name(f".{path.name}.part")
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            yield file
        if not special:
            draft.replace(path.resolve())
    except OSError as error:
        raise PidnnError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not special:
            with contextlib.suppress(OSError):
                draft.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text)


@contextlib.contextmanager
def keeping_what_differs(path: Path | None) -> Iterator[list[Path]]:
    """For a name that the user did not choose. The list gets the place of what was there."""
    kept: list[Path] = []
    before = path.read_bytes() if path and path.is_file() else None
    yield kept
    if path and before is not None and before != path.read_bytes():
        names = (path.with_stem(f"{path.stem}.{number}") for number in itertools.count(1))
        kept.append(next(name for name in names if not name.exists()))
        kept[0].write_bytes(before)
