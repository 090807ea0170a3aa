"""Putting a PLC export in a folder, without harm to what an engineer keeps there."""

from pathlib import Path

from pidnn.errors import PidnnError
from pidnn_plc.export import PROJECT_FILES
from pidnn_plc.sources import sources

MARK = b"Written by pidnn plc export"
MOST_NAMED = 10


def _earlier_export(folder: Path) -> list[Path]:
    """Other options give other files, and number the sources differently."""
    shipped = sources().keys()
    found = [
        path
        for path in folder.glob("st/[0-9][0-9]_Pidnn*.st")
        if path.name[3:] in shipped or MARK in path.read_bytes()
    ]
    for name in PROJECT_FILES.values():  # the other target's would no longer match st/
        found += folder.glob(name)
    if (folder / "left-out.txt").exists():
        found += [*folder.glob("left-out.txt"), *folder.glob("schedule.csv")]
    return found


def save_export(folder: Path, files: dict[str, bytes], force: bool) -> None:
    wanted = {folder / name: content for name, content in files.items()}
    try:
        there = {*_earlier_export(folder), *filter(Path.exists, wanted)}
        lost = [path for path in there if path.read_bytes() != wanted.get(path)]
        # A source that only gets another number is no loss, and is named last.
        lost.sort(key=lambda path: (path.read_bytes() in wanted.values(), path))
        if lost and not force:
            names = ", ".join(path.relative_to(folder).as_posix() for path in lost[:MOST_NAMED])
            more = f" and {len(lost) - MOST_NAMED} more" if len(lost) > MOST_NAMED else ""
            raise PidnnError(
                f"{folder} holds another export, or edited files: {names}{more}. Choose another "
                "folder, or give --force to replace or remove them"
            )
        (folder / "st").mkdir(parents=True, exist_ok=True)
        for path in lost:
            path.unlink()
        for path, content in wanted.items():
            path.write_bytes(content)
    except OSError as error:
        raise PidnnError(f"cannot write {error.filename or folder}: {error.strerror}") from None
