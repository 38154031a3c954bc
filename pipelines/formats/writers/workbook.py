"""Excel workbooks. Text is always written as text, so nothing in the data can become a formula or a link."""

import re
from pathlib import Path
from typing import Any

import xlsxwriter

from pipelines.engine.sql_text import quote_name
from pipelines.engine.tables import Tables
from pipelines.errors import StepError
from pipelines.formats.options import WriteOptions

MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_TEXT_LENGTH = 32_767
BATCH_CELLS = 100_000
MAX_COLUMN_WIDTH = 60

_DATE_FORMATS = {"DATE": "yyyy-mm-dd", "TIMESTAMP WITH TIME ZONE": 'yyyy-mm-dd hh:mm:ss "UTC"'}


def write_workbook(tables: Tables, table: str, path: Path, options: WriteOptions) -> None:
    columns, row_count = tables.get_column_types(table), tables.count_rows(table)
    if row_count + options.header > MAX_ROWS or len(columns) > MAX_COLUMNS:
        raise StepError(
            f"The table has {row_count:,} rows and {len(columns):,} columns, but a sheet is limited to "
            f"{MAX_ROWS - 1:,} and {MAX_COLUMNS:,}. Write CSV or Parquet instead."
        )
    plans = [_plan_column(quote_name(name), sql_type) for name, sql_type in columns.items()]
    lengths = tables.fetch_rows(f"SELECT max(length(COLUMNS(*)::VARCHAR)) FROM {table}")[0]
    for name, length in zip(columns, lengths, strict=True):
        if (length or 0) > MAX_TEXT_LENGTH:
            raise StepError(
                f"Column {name!r} has a text of {length:,} characters, but a cell is limited to {MAX_TEXT_LENGTH:,}."
            )

    with xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": path.parent}) as workbook:
        sheet = workbook.add_worksheet(options.sheet)
        styles = [workbook.add_format({"num_format": style}) if style else None for _, _, style in plans]
        for column_index, (name, length) in enumerate(zip(columns, lengths, strict=True)):
            sheet.set_column(column_index, column_index, min(max(len(name) + 2, length or 0) + 3, MAX_COLUMN_WIDTH))
        if options.header:
            bold = workbook.add_format({"bold": True})
            for column_index, name in enumerate(columns):
                _write_text(sheet, 0, column_index, name, bold)
            sheet.freeze_panes(1, 0)
            sheet.autofilter(0, 0, row_count, len(columns) - 1)
        values = (
            f"{value}, CASE WHEN {value} IS NULL THEN {quote_name(name)}::VARCHAR END"
            for name, (value, _, _) in zip(columns, plans, strict=True)
        )
        result = tables.db.execute(f"SELECT {', '.join(values)} FROM {table}")
        writers = [sheet.write_boolean if is_boolean else sheet.write_number for _, is_boolean, _ in plans]
        row_index = int(options.header)
        while batch := result.fetchmany(max(BATCH_CELLS // len(columns), 1)):
            for row in batch:
                for column_index, (value, text) in enumerate(zip(row[::2], row[1::2], strict=True)):
                    if value is not None:
                        writers[column_index](row_index, column_index, value, styles[column_index])
                    elif text:
                        _write_text(sheet, row_index, column_index, text)
                row_index += 1


def _write_text(sheet: Any, row: int, column_index: int, text: str, style: Any = None) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter treats such a string as rich-text markup, and would copy it into the sheet unescaped.
        sheet.write_rich_string(row, column_index, text[:1], text[1:2], text[2:], *filter(None, [style]))
    else:
        sheet.write_string(row, column_index, text, style)


def _plan_column(column: str, sql_type: str) -> tuple[str, bool, str | None]:
    """Return SQL for the cell value, whether it is boolean, and its number format. NULL means: write as text."""
    if sql_type == "BOOLEAN":
        return column, True, None
    if sql_type in ("FLOAT", "DOUBLE"):
        return f"CASE WHEN isfinite({column}) THEN {column}::VARCHAR::DOUBLE END", False, None
    if re.fullmatch(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|DECIMAL\(\d+,\d+\)", sql_type):
        scale = int(sql_type[:-1].rpartition(",")[2]) if "," in sql_type else 0
        # Excel stores 15 significant digits, and would round a longer identifier or amount.
        digits = f"ltrim({column}::VARCHAR, '-0.')"
        digits = f"replace(rtrim({digits}, '0'), '.', '')" if scale else digits
        return f"CASE WHEN length({digits}) <= 15 THEN {column}::DOUBLE END", False, f"0.{'0' * scale}".rstrip(".")
    if sql_type == "DATE" or re.fullmatch(r"TIMESTAMP[\w ]*", sql_type):
        # Excel's epoch is 1899-12-30. Its calendar is wrong before March 1900, and has no dates before 1900.
        timestamp = f"{column}::TIMESTAMP"
        days = f"(epoch_us({timestamp}) - epoch_us(TIMESTAMP '1899-12-30')) / 86400e6"
        value = f"CASE WHEN {timestamp} >= '1900-03-01' AND {timestamp} < '10000-01-01' THEN {days} END"
        return value, False, _DATE_FORMATS.get(sql_type, "yyyy-mm-dd hh:mm:ss")
    return "NULL", False, None
