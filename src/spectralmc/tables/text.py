"""From the bytes that editors and spreadsheets save to text."""

from __future__ import annotations

import codecs

from returns.result import Failure, Success

from effects.errors import InvalidInput
from effects.program import Outcome

_MARKED_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it begins with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DOS_END_OF_FILE = "\x1a"


def decode(data: bytes, source: str) -> Outcome[str, InvalidInput]:
    """UTF-8, UTF-16 or UTF-32, and failing those Windows-1252."""
    if data.startswith(_WORKBOOK_SIGNATURES):
        return Failure(InvalidInput(source, "this is a workbook or an archive: save it as text"))
    for encoding in _likely_encodings(data):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return Success(text.lstrip("\ufeff").rstrip(_DOS_END_OF_FILE))
    return Failure(
        InvalidInput(source, "this is not readable text (stray or zero bytes): save it as UTF-8")
    )


def _likely_encodings(data: bytes) -> tuple[str, ...]:
    for mark, encoding in _MARKED_ENCODINGS:
        if data.startswith(mark):
            return (encoding,)
    # Unmarked UTF-16 shows in the zero byte of each Latin letter.
    even, odd = data[0:256:2].count(0), data[1:256:2].count(0)
    if even + odd > len(data[:256]) // 4:
        return ("utf-16-be" if even > odd else "utf-16-le",)
    return ("utf-8", "cp1252")
