"""Times reading and writing each format beside DuckDB's own reader and writer, which check nothing.

python -m benchmarks.file_formats [FORMAT ...] [--rows 1000 5000000]

Plain DuckDB has no memory limit. It has no Excel either, so there the bare libraries stand in, on at most 100,000 rows.
A `document` is JSON that has its records under a key, as an API answers.
"""

import shutil

import xlsxwriter
from python_calamine import CalamineWorkbook

from benchmarks.measurement import at_each_shape, report, run_steps, step_context, time_steps, timed
from benchmarks.table_work import connect, orders

FORMATS = ["csv", "tsv", "csv.gz", "json", "jsonl", "document", "parquet", "xlsx"]
EXCEL_ROWS = 100_000


def write_plainly(db, path):
    if path.suffix != ".xlsx":
        settings = {".json": "(ARRAY)", ".tsv": r"(DELIMITER '\t')"}.get(path.suffix, "")
        db.execute(f"COPY t TO '{path}' {settings}")
        return
    with xlsxwriter.Workbook(path, {"constant_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        for number, row in enumerate(db.execute("FROM t").fetchall()):
            sheet.write_row(number, 0, row)


def read_plainly(db, path):
    if path.suffix == ".xlsx":
        CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    elif path.stem == "document":
        source = f"read_json('{path}', maximum_object_size = {path.stat().st_size + 100}, map_inference_threshold = -1)"
        db.execute(f"CREATE TABLE u AS SELECT unnest(data, recursive := true) FROM {source}")
    elif path.suffix in (".json", ".jsonl"):
        db.execute(f"CREATE TABLE u AS FROM read_json('{path}', map_inference_threshold = -1)")
    else:
        db.execute(f"CREATE TABLE u AS FROM '{path}'")


def as_document(path):
    with path.open("rb") as records, (target := path.with_stem("document")).open("wb") as document:
        document.write(b'{"page": 1, "data": ')
        shutil.copyfileobj(records, document)
        document.write(b"}")
    path.unlink()
    return target


def time_format(folder, format, rows, is_wide):
    rows = min(rows, EXCEL_ROWS) if format == "xlsx" else rows
    source = folder / "files" / f"{rows}-{is_wide}.parquet"
    path = source.with_name(f"t.{format.replace('document', 'json')}")
    plain_path = path.with_name(f"plain-{path.name}")
    if not source.exists():
        source.parent.mkdir(exist_ok=True)
        connect().execute(f"COPY ({orders(rows, is_wide)}) TO '{source}'")

    def write():
        with step_context(folder) as ctx:
            run_steps(ctx, {"type": "read_file", "path": source.name})
            return timed(run_steps, ctx, {"type": "write_file", "path": path.name})

    def plain_write():
        plain_path.unlink(missing_ok=True)
        with connect() as db:
            return timed(write_plainly, db.execute(f"CREATE TABLE t AS FROM '{source}'"), plain_path)

    def read():
        return time_steps(folder, {}, [{"type": "read_file", "path": path.name}], expected_rows=rows)

    def plain_read():
        with connect() as db:
            return timed(read_plainly, db, path)

    if format == "document":
        plain_write()
        path = as_document(plain_path)
    else:
        report(f"write {format}", rows, write, is_wide, plain=plain_write)
        plain_path.unlink()
    report(f"read {format}", rows, read, is_wide, plain=plain_read)
    path.unlink()


if __name__ == "__main__":
    at_each_shape(__doc__, FORMATS, time_format)
