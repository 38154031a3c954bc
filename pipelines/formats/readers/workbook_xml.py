"""Inspects the XML of a workbook for what Calamine does not report or would misread."""

import html
import posixpath
import re
import shutil
import string
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from pipelines.formats.raw_table import SourceFile
from pipelines.formats.readers.file_decoder import CHUNK_SIZE, check_expansion

MAX_CELLS = 50_000_000
_OVERLAP_BYTES = 20_000  # exceeds a cell with the longest formula

_DIGITS, _LETTERS = string.digits.encode(), string.ascii_uppercase.encode()
# A pattern that starts at `<` would be tried at every tag, which takes twice as long.
_USED_CELL = re.compile(rb"""c (?<=[<:]c )(?:[^>]*? )??r=["']([A-Z]+\d+)["'][^>]*+(?<!/)>""")
_FORMULA = rb"c(?<=[<:]c)( [^>]*+|)(?<!/)>\s*+<(?:\w+:)?f\b[^>]*+(?:(?<=/)>|>[^<]*+<[^>]*+>)\s*+"
_FORMULA_WITHOUT_RESULT = re.compile(_FORMULA + rb"(?:<(?:\w++:)?v ?(?:/>|>(0|0\.0|)</[^>]*>)\s*)?</(?:\w+:)?c>")
_FORMULA_WITH_RESULT = re.compile(_FORMULA + rb"<(?:\w++:)?v>(?!<|0<|0\.0<)")
_REFERENCE = re.compile(rb"""\br=["']([A-Z]+)(\d+)""")

_FORMAT_CODE = re.compile(rb"""(?<=formatCode=)(?:"[^"]*"|'[^']*')""")
_FORMAT_LITERAL = re.compile(
    r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]|(?<=s)[.,]0+|(?<=s\])[.,]0+|general|e[-+](?=[0#])'
)
_DATE_CODE = re.compile(r"yy|mm|dd|hh|ss|jj|aaa|(?<![a-zà-ɏ])(?:[ymdhs]+|g*e+)(?![a-zà-ɏ])")


@dataclass
class SheetScan:
    has_merged_cells: bool = False
    # The column letters and the 1-based row number, which are "" and 0 if the cell has no reference.
    uncalculated_cells: list[tuple[str, int]] = field(default_factory=list)


def scan_sheets(file: SourceFile) -> dict[str, SheetScan]:
    """Return the findings by sheet name. Reject a sheet that spans more than `MAX_CELLS` cells.

    Calamine allocates the bounding rectangle of a sheet, so one distant cell could exhaust the memory.
    """
    with zipfile.ZipFile(file.path) as archive:
        check_expansion(file, sum(member.file_size for member in archive.infolist()))
        members = {name.replace("\\", "/").lstrip("/").lower(): name for name in archive.namelist()}
        workbook_path = dict(_read_relationships(archive, members, "").values()).get(
            "officeDocument", "xl/workbook.xml"
        )
        workbook = ElementTree.fromstring(archive.read(members[workbook_path]))
        relationships = _read_relationships(archive, members, workbook_path)
        needs_calculation = any(
            settings.get("fullCalcOnLoad") in ("1", "true") for settings in workbook.iterfind("{*}calcPr")
        )
        scans = {}
        for sheet in workbook.iterfind("{*}sheets/{*}sheet"):
            relationship_id = next((value for key, value in sheet.items() if key.endswith("}id")), "")
            if member := members.get(relationships.get(relationship_id, ("", ""))[1]):
                scans[sheet.get("name", "")] = _scan_sheet(file, archive, member, needs_calculation)
        return scans


def _read_relationships(archive: zipfile.ZipFile, members: dict[str, str], path: str) -> dict[str, tuple[str, str]]:
    """Return the type and the lower-case target path of each relationship of the part at `path`, by id."""
    directory, name = posixpath.split(path)
    if not (member := members.get(posixpath.join(directory, "_rels", f"{name}.rels"))):
        return {}
    return {
        element.get("Id", ""): (
            posixpath.basename(element.get("Type", "")),
            posixpath.normpath(posixpath.join(directory, element.get("Target", "").lower())).lstrip("/"),
        )
        for element in ElementTree.fromstring(archive.read(member))
    }


def _iter_chunks(archive: zipfile.ZipFile, member: str) -> Iterator[bytes]:
    overlap = b""
    with archive.open(member) as xml:
        while chunk := xml.read(CHUNK_SIZE):
            yield overlap + chunk
            overlap = chunk[-_OVERLAP_BYTES:]


def _scan_sheet(file: SourceFile, archive: zipfile.ZipFile, member: str, needs_calculation: bool) -> SheetScan:
    scan, column_count, row_count = SheetScan(), 0, 0
    zero_cells: list[tuple[str, int]] = []
    for text in _iter_chunks(archive, member):
        if cells := b" ".join(_USED_CELL.findall(text)):
            letters, row_numbers = (set(cells.translate(None, deleted).split()) for deleted in (_DIGITS, _LETTERS))
            column_count = max(column_count, *map(_parse_column_letters, letters))
            row_count = max(row_count, *(int(row_number[:12]) for row_number in row_numbers))
        if column_count * row_count > MAX_CELLS:
            raise file.create_error(
                f"a sheet spans {row_count:,} rows and {column_count:,} columns, and the limit is "
                f"{MAX_CELLS:,} cells. Look for an isolated cell far from the table."
            )
        scan.has_merged_cells |= b"mergeCell " in text
        if b"<f" not in text and b":f" not in text:
            continue
        for attributes, zero in _FORMULA_WITHOUT_RESULT.findall(text):
            if zero and needs_calculation:
                zero_cells.append(_parse_reference(attributes))
            elif not zero and not re.search(rb"""t=["']str["']""", attributes):  # an empty text is a result
                scan.uncalculated_cells.append(_parse_reference(attributes))
    # A writer that cannot calculate stores 0 as each result, and sets `fullCalcOnLoad`.
    zero_columns = {letters for letters, _ in zero_cells}
    for text in _iter_chunks(archive, member):
        if not zero_columns:
            break
        zero_columns -= {_parse_reference(attributes)[0] for attributes in _FORMULA_WITH_RESULT.findall(text)}
    scan.uncalculated_cells += [cell for cell in zero_cells if cell[0] in zero_columns]
    return scan


def _parse_reference(attributes: bytes) -> tuple[str, int]:
    match = _REFERENCE.search(attributes)
    return (match[1].decode(), int(match[2][:12])) if match else ("", 0)


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - 64) * 26**index for index, letter in enumerate(reversed(letters[:8])))


def correct_number_formats(file: SourceFile) -> Path:
    """Return the path of the workbook, or of a copy without the number formats that Calamine would take for dates.

    It does so for nearly any format with unquoted letters, such as `Standard`, `G/標準` and `0.0 kg`.
    """
    with zipfile.ZipFile(file.path) as archive:
        styles = {name: archive.read(name) for name in archive.namelist() if name.lower().endswith("styles.xml")}
        corrected_styles = {name: _FORMAT_CODE.sub(_correct_format_code, xml) for name, xml in styles.items()}
        if corrected_styles == styles:
            return file.path
        with zipfile.ZipFile(path := file.path.with_suffix(".corrected"), "w") as copy:
            for name in archive.namelist():
                if name in styles:
                    copy.writestr(name, corrected_styles[name])
                else:
                    with archive.open(name) as source, copy.open(name, "w", force_zip64=True) as target:
                        shutil.copyfileobj(source, target, CHUNK_SIZE)
    return path


def _correct_format_code(match: re.Match[bytes]) -> bytes:
    codes = _FORMAT_LITERAL.sub(" ", html.unescape(match[0][1:-1].decode(errors="replace")).lower()).split(";")[0]
    is_date = _DATE_CODE.search(codes) and not re.search("[0#?]", codes)
    return b'"General"' if re.search("[a-z]", codes) and not is_date else match[0]
