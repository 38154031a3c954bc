"""Excel workbooks. The cells of a sheet are converted to text and then read like a CSV file."""

import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import Any
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from pipelines.errors import AmbiguousInputError
from pipelines.formats.options import ReadOptions
from pipelines.formats.raw_table import RawTable, SourceFile
from pipelines.formats.readers import delimited, layout
from pipelines.formats.readers.layout import Row
from pipelines.formats.readers.workbook_merges import fill_merged_cells, list_merged_ranges, reject_merged_header
from pipelines.formats.readers.workbook_xml import SheetScan, correct_number_formats, scan_sheets

_READ_ERRORS = (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError, ParseError)


def read_workbook(file: SourceFile, options: ReadOptions) -> RawTable | None:
    try:
        scans = defaultdict(SheetScan, scan_sheets(file))
        with correct_number_formats(file).open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            sheet = _choose_sheet(file, workbook, options.sheet, scans)
    except _READ_ERRORS as error:
        raise file.create_error(
            f"it is not an .xlsx workbook, or is corrupt or password-protected ({error})."
        ) from error
    if sheet is not None:
        _reject_uncalculated_cells(file, sheet, scans[sheet.name], options)
    if sheet is None or sheet.end is None:
        return None
    decimal_mark = "," if options.decimal == "comma" else "."
    fractional_columns: set[int] = set()

    def iter_text_rows() -> Iterator[Row]:
        for cells in sheet.iter_rows(preserve_errors=True):
            for index, cell in enumerate(cells):
                if type(cell) is float:
                    cells[index] = _format_number(cell, decimal_mark)
                    if cell % 1:
                        fractional_columns.add(index)
                elif type(cell) is not str:
                    cells[index] = _format_cell(cell)
            yield cells

    rows = iter_text_rows()
    head = list(islice(rows, layout.HEAD_ROWS + (options.header_row or 0) + sheet.start[0]))
    if not any(map(layout.count_values, head)):
        return None
    header_number = layout.find_header(file, head, options)
    if scans[sheet.name].has_merged_cells:
        merged_ranges = list_merged_ranges(sheet)
        if options.header_row is None:
            reject_merged_header(file, head, header_number, merged_ranges)
        rows = fill_merged_cells(chain(head, rows), merged_ranges, header_number)
        head = list(islice(rows, len(head)))
    raw_table = delimited.read_rows(file, chain(head, rows), options)
    if raw_table is None:
        return None
    marked_columns = [
        replace(column, decimal_mark=decimal_mark) if index in fractional_columns else column
        for index, column in enumerate(raw_table.columns)
    ]
    return replace(raw_table, columns=marked_columns)


def _reject_uncalculated_cells(file: SourceFile, sheet: Any, scan: SheetScan, options: ReadOptions) -> None:
    """Calamine returns such a cell as empty or 0. Rows that `header_row` and `footer_rows` skip are exempt."""
    last_row_number = sheet.end[0] + 1 if sheet.end else 0
    for letters, row_number in scan.uncalculated_cells:
        is_footer = last_row_number - (options.footer_rows or 0) < row_number <= last_row_number
        if not is_footer and not 0 < row_number < (options.header_row or 0):
            raise file.create_error(
                f"{f'cell {letters}{row_number}' if letters else 'a cell'} of the sheet {sheet.name!r} has a formula "
                "that was never calculated. Recalculate the workbook in Excel or LibreOffice, and save it again."
            )


def _choose_sheet(
    file: SourceFile, workbook: CalamineWorkbook, sheet_name: str | None, scans: Mapping[str, SheetScan]
) -> Any:
    def load_sheet(name: str) -> Any:
        return workbook.get_sheet_by_name(name, load_merged_cells=scans[name].has_merged_cells)

    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if sheet_name is not None:
        names = [sheet.name for sheet in sheets]
        for name in sorted(names, key=lambda name: name != sheet_name):
            if name.strip().casefold() == sheet_name.strip().casefold():
                return load_sheet(name)
        raise file.create_error(f"it has no sheet {sheet_name!r}. The sheets are: {', '.join(names)}.")
    visible_sheets = (load_sheet(sheet.name) for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible)
    used_sheets = [sheet for sheet in visible_sheets if sheet.end is not None or scans[sheet.name].uncalculated_cells]
    table_height = max((sheet.height for sheet in used_sheets if sheet.width > 1), default=0)
    candidates = [sheet for sheet in used_sheets if not (table_height and _has_only_notes(sheet, table_height))]
    if len(candidates) > 1:
        names = [sheet.name for sheet in candidates]
        raise AmbiguousInputError(
            f"Cannot read {file.name}: more than one sheet contains a table. "
            f"Set `sheet` to one of: {', '.join(names)}.",
            [{"sheet": name} for name in names],
        )
    if candidates and len(sheets) > 1:
        file.log_info(f"the sheet is {candidates[0].name!r}.")
    return candidates[0] if candidates else None


def _has_only_notes(sheet: Any, table_height: int) -> bool:
    """Return whether `sheet` is a single column that is shorter than another sheet's table, or mostly sentences."""
    if sheet.width > 1 or sheet.height < table_height:
        return sheet.width <= 1
    word_counts = [len(str(cell).split()) for row in sheet.to_python(nrows=100) for cell in row if cell != ""]
    return 2 * sum(word_count > 3 for word_count in word_counts) >= len(word_counts)


def _format_number(cell: float, decimal_mark: str) -> str:
    if cell.is_integer() and abs(cell) < 1e18:
        return str(int(cell))
    # Excel displays 15 significant digits. Further digits are floating-point error.
    digits = f"{cell:.15g}"
    return (format(Decimal(digits), "f") if 1e-9 < abs(cell) < 1e-4 else digits).replace(".", decimal_mark)


def _format_cell(cell: object) -> str:
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, datetime):
        return cell.isoformat(" ")
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return str(cell)
