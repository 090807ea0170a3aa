"""The files that a PLC engineer needs, as bytes by relative path."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pidnn_plc.expfile import exp_file
from pidnn_plc.plcopen import plcopen_file
from pidnn_plc.registers import GLOBAL_LIST, Row, table
from pidnn_plc.runner import Compiled
from pidnn_plc.sources import REGISTERS_FILE, sources

EXAMPLES = ("PidnnLinearExample.st", "PidnnHeaterExample.st", "PidnnModelExample.st")
PROJECT_FILES = {"codesys2": "PIDNN.EXP", "codesys3": "pidnn.xml"}


def windows_text(text: str) -> bytes:
    return text.replace("\n", "\r\n").encode()


def csv_file(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([header, *rows])
    return text.getvalue().encode()


def project_files(
    slots: int = 1,
    first_register: int = 0,
    examples: bool = True,
    learned: Mapping[str, str] | None = None,
    target: str = "codesys2",
) -> dict[str, bytes]:
    """`learned` is further sources. The runner checks all of them before anything is written."""
    texts = {
        file: text for file, text in sources(slots).items() if examples or file not in EXAMPLES
    }
    texts.update(learned or {})
    order = Compiled(texts).files_in_order()
    # Numbered, since some compilers want each unit declared before it is used.
    plain = {
        f"st/{number:02}_{file}": windows_text(texts[file])
        for number, file in enumerate([REGISTERS_FILE, *order])
    }
    units = [texts[file] for file in order]
    if target == "codesys3":
        project = plcopen_file(units, GLOBAL_LIST, texts[REGISTERS_FILE])
    else:
        project = exp_file(units)
    return {
        PROJECT_FILES[target]: project,
        "registers.csv": csv_file(Row._fields, table(slots, first_register)),
        **plain,
    }
