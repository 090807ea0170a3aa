"""A text file or a workbook, as rows of cells."""

import csv
import functools
import io
import itertools
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import charset_normalizer

from pidnn.errors import UsageError

Row: TypeAlias = list[str]
Rows: TypeAlias = Callable[[], Iterator[Row]]  # each call starts again at the top

MOST_BYTES = 500_000_000
SAMPLE_ROWS = 400
SEPARATORS = ("\t", ";", ",", "|", " ")
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "cp1251", "gb18030", "cp932"]
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
NAMED_DATE = rf"(\d\d?[ -]{_MONTH}[ -]|{_MONTH} \d\d?,? )\d{{2,4}}"
# A number or a date in any spelling, with at most a short unit after it.
_VALUE = re.compile(
    r"[-+\u2212(]?[.,]?\d[\d\s.,:/'+-]*([eE][-+]?\d+|T[\d:.,+-]+)?\)?\s?[^\d\s;,|]{0,5}"
    rf"|{NAMED_DATE},?( [\d:.]+( ?[APap][Mm])?)?"
)


def readings(path: Path, sheet: str | None) -> Iterable[tuple[str, Rows]]:
    """(separator, rows) for a text, or for each sheet of a workbook, whose separator is empty."""
    try:
        with path.open("rb") as file:
            content = b"" if path.stat().st_size > MOST_BYTES else file.read(MOST_BYTES + 1)
            if len(content) > MOST_BYTES or file.read(1):
                raise UsageError(f"{path.name} is over {MOST_BYTES // 10**6} MB; export less")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise UsageError(f"{path.name} is an old or locked workbook; save it as .xlsx or .csv")
    return _sheets(path, content, sheet) if content.startswith(b"PK\3\4") else _texts(path, content)


def is_value(text: str) -> bool:
    return len(text) < 60 and _VALUE.fullmatch(text.strip()) is not None


def count_values(row: Row) -> int:
    return sum(map(is_value, row))


def _texts(path: Path, content: bytes) -> list[tuple[str, Rows]]:
    match = charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS, threshold=0.6).best()
    if match is None:
        raise UsageError(f"{path.name} is not text; save it as .csv or .xlsx")
    encoding = "utf_8_sig" if match.encoding == "utf_8" else match.encoding

    def rows(separator: str) -> Iterator[Row]:
        lines = io.TextIOWrapper(io.BytesIO(content), encoding, newline="")
        try:
            if separator == " ":
                yield from (
                    re.findall(r"[^\s(\[]+(?:\s*[(\[][^)\]]*[)\]])?|\S+", line.replace('"', ""))
                    for line in lines
                )
            else:
                yield from csv.reader(lines, delimiter=separator, skipinitialspace=True)
        except csv.Error as error:
            raise UsageError(
                f"{path.name} cannot be read ({error}); look for a stray quote"
            ) from None

    def share_of_values(separator: str) -> float:
        top = [
            row for row in itertools.islice(rows(separator), SAMPLE_ROWS) if count_values(row) >= 2
        ]
        cells = sum(bool(text.strip()) for row in top for text in row)
        return len(top) * round(sum(map(count_values, top)) / cells, 1) if top else 0.0

    shares = {separator: share_of_values(separator) for separator in SEPARATORS}
    if shares[" "] and _decimal_commas(rows(" ")):
        shares[","] = 0.0
    best = next(each for each in SEPARATORS if shares[each] >= 0.7 * max(shares.values()))
    return [(best, lambda: rows(best))]


def _decimal_commas(rows: Iterator[Row]) -> bool:
    """Whether these rows, split at spaces, are whole numbers and numbers like 1,5."""
    last = re.sub(NAMED_DATE, "date", " ".join(list(itertools.islice(rows, 30))[-1])).split()
    return sum(re.fullmatch(r"-?\d+(,\d+)?", text) is not None for text in last) >= 2


def _sheets(path: Path, content: bytes, sheet: str | None) -> Iterator[tuple[str, Rows]]:
    import openpyxl

    try:
        if (
            sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())
            > 2 * MOST_BYTES
        ):
            raise UsageError("it unpacks to too much")
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    except Exception as error:  # openpyxl lets through whatever its parsers raise
        raise UsageError(f"{path.name} cannot be read as a workbook: {error}") from None
    pages = [
        page
        for page in book.worksheets
        if sheet is None or page.title.casefold() == sheet.casefold()
    ]
    if not pages:
        raise UsageError(f"{path.name} has no sheet {sheet!r}; it has {', '.join(book.sheetnames)}")

    def rows(page: Any) -> Iterator[Row]:
        page.reset_dimensions()  # some writers state a size that is too small
        try:
            for row in page.iter_rows():
                yield list(map(_as_shown, row))
        except Exception as error:
            raise UsageError(f"{path.name} cannot be read as a workbook: {error}") from None

    # The data is on the longest sheet, and others hold notes or a summary.
    for page in sorted(pages, key=lambda page: -sum(1 for _ in itertools.islice(rows(page), 50))):
        yield "", functools.partial(rows, page)


def _as_shown(cell: Any) -> str:
    """A cell that shows 35 % holds 0.35."""
    if cell.value is None:
        return ""
    in_per_cent = cell.data_type == "n" and _scales_to_per_cent(cell.number_format)
    return f"{100 * cell.value:.14g}%" if in_per_cent else str(cell.value)


@functools.lru_cache(100)
def _scales_to_per_cent(number_format: str) -> bool:
    return "%" in re.sub(r'"[^"]*"|\\.', "", number_format)
