"""Escapes the CSV cells that a spreadsheet would evaluate as formulas, by putting an apostrophe before them."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import BinaryIO, TextIO

CHUNK_CHARACTERS = 1 << 20
MAX_CELL_CHARACTERS = 1 << 24  # bounds the memory that an unclosed quotation mark can take

_NUMBER = r"[-+](?:[.,]?[0-9]++)++(?:[eE][-+]?[0-9]++)?"
# Text in any other common encoding has the same separators as ASCII, and Latin-1 maps each byte to itself.
_ENCODINGS_BY_BOM = {codecs.BOM_UTF8: "latin-1", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def escape_formulas(text: TextIO, separator: str) -> Iterator[str]:
    """Yield `text` with its formulas escaped. Numbers, and all other characters, stay as they are.

    Excel splits at the separator of its user's locale, so an unquoted comma or semicolon also starts a cell.
    """
    ends = re.escape(f"{separator},;\r\n")
    cell = rf'(?:"(?:[^"]++|"")*+"|(?!"))[^{ends}]*+[{ends}]'
    is_harmless = rf'(?:(?!"?[-+=@\t]|"\r)|(?=[{ends}]|{_NUMBER}[{ends}]|"{_NUMBER}"[{ends}]))'
    harmless_cells, any_cell = re.compile(rf"(?:{is_harmless}{cell})++"), re.compile(cell)
    pending = ""
    while (chunk := text.read(CHUNK_CHARACTERS)) or pending:
        # At the end of the text, a temporary line break terminates the last cell.
        buffer, offset, parts = pending + (chunk or "\n"), 0, []
        while match := harmless_cells.match(buffer, offset) or any_cell.match(buffer, offset):
            parts.append(match[0] if match.re is harmless_cells else _escape_cell(match[0]))
            offset = match.end()
        pending = buffer[offset:]
        if pending and (not chunk or len(pending) > MAX_CELL_CHARACTERS):
            parts.append(_escape_cell(pending) if re.match(r'"?[-+=@\t\r]', pending) else pending)
            pending = ""
        yield "".join(parts) if chunk else "".join(parts)[:-1]


def escape_file_formulas(file: BinaryIO) -> Iterator[bytes]:
    """Apply `escape_formulas` to the seekable `file`, whose encoding and separator are unknown."""
    head = file.read(65536)
    bom = next(filter(head.startswith, _ENCODINGS_BY_BOM), b"")
    encoding = _ENCODINGS_BY_BOM.get(bom, "latin-1")
    first_line = head.decode(encoding, "ignore").partition("\n")[0]
    separator = "\t" if "\t" in first_line else max(",;|", key=first_line.count)
    file.seek(len(bom))
    yield bom
    with io.TextIOWrapper(file, encoding, errors="replace", newline="") as text:
        yield from (chunk.encode(encoding) for chunk in escape_formulas(text, separator))


def _escape_cell(cell: str) -> str:
    return f"\"'{cell[1:]}" if cell.startswith('"') else f"'{cell}"
