"""Downloads one page of an API response to a file, and transcodes text to UTF-8."""

import codecs
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import httpx

from pipelines.connectors.http.content_decoding import iter_body
from pipelines.errors import StepError
from pipelines.formats.options import FORMATS_BY_EXTENSION
from pipelines.formats.raw_table import SourceFile
from pipelines.formats.readers.file_decoder import decompress_file, transcode_to_utf8
from pipelines.steps.network.read_options import HttpReadOptions

MAX_DOCUMENT_BYTES = 256_000_000  # a page is parsed in memory to locate the next page
BINARY_FORMATS = ("parquet", "xlsx")
# Keyed by a substring of the Content-Type header.
_FORMATS_BY_CONTENT_TYPE = {
    "ndjson": "jsonl",
    "jsonl": "jsonl",
    "json": "json",
    "csv": "csv",
    "tab-separated": "tsv",
    "parquet": "parquet",
    "spreadsheetml": "xlsx",
}
# The UTF-32 LE mark starts with the UTF-16 LE mark, so it comes first.
_ENCODINGS_BY_BOM = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_INCOMPLETE_STATUS_CAUSES = {202: "the data is not ready", 206: "it is only a part of the data"}


@dataclass
class Page:
    number: int
    url: httpx.URL  # the final URL after redirects
    status_code: int
    headers: httpx.Headers
    file: Path
    format: str
    size: int  # of `file`, in bytes

    @cached_property
    def first_byte(self) -> bytes:
        """The first byte of `file` that is not whitespace."""
        return _read_prefix(self.file).removeprefix(codecs.BOM_UTF8).lstrip()[:1]

    @cached_property
    def document(self) -> Any:
        """The parsed JSON, used only for pagination. Rows are read from `file`, which keeps numbers exact."""
        if not self.size:
            return None
        if self.size > MAX_DOCUMENT_BYTES:
            raise StepError(f"Page {self.number} is over {MAX_DOCUMENT_BYTES:,} bytes. Request smaller pages.")
        try:
            return json.loads(self.file.read_bytes().decode("utf-8-sig"), parse_float=str)
        except UnicodeDecodeError as error:
            raise StepError(
                f"Page {self.number} is not UTF-8: byte {error.start} is 0x{error.object[error.start]:02x}. "
                "Set `encoding`."
            ) from None
        except (ValueError, RecursionError) as error:
            raise StepError(f"Page {self.number} is not JSON: {error}. If it is CSV, set `format`.") from None


def download_page(
    step: HttpReadOptions,
    page_number: int,
    target: SourceFile,
    expected_format: str | None,
    remaining_bytes: int,
    response: httpx.Response,
) -> Page:
    """`expected_format` is the first page's format, because an empty last page may have no Content-Type."""
    if cause := _INCOMPLETE_STATUS_CAUSES.get(response.status_code):
        raise StepError(f"Page {page_number} has the status {response.status_code}, which means that {cause}.")
    with target.path.open("wb") as output:
        for chunk in iter_body(response):
            if (remaining_bytes := remaining_bytes - len(chunk)) < 0:
                raise StepError(f"The response is larger than `max_megabytes`, which is {step.max_megabytes}.")
            output.write(chunk)
    is_html = _read_prefix(target.path).lstrip().lower().startswith((b"<!doctype html", b"<html"))
    if is_html or ("html" in response.headers.get("Content-Type", "").lower() and not expected_format):
        raise StepError("The server responded with a web page, not data. Check the path and the credentials.")
    format = expected_format or _detect_format(response)
    if format not in BINARY_FORMATS:
        decompressed = decompress_file(target)
        if format in ("csv", "tsv") and decompressed is target:
            _check_last_line(step, target, response)
        encoding = _select_encoding(decompressed, step.encoding, response.charset_encoding)
        if (transcoded_path := transcode_to_utf8(decompressed, encoding).path) != target.path:
            transcoded_path.replace(target.path)
    size = target.path.stat().st_size
    return Page(page_number, response.url, response.status_code, response.headers, target.path, format, size)


def _detect_format(response: httpx.Response) -> str:
    content_type = response.headers.get("Content-Type", "").lower()
    formats_by_type = (format for keyword, format in _FORMATS_BY_CONTENT_TYPE.items() if keyword in content_type)
    format_by_suffix = FORMATS_BY_EXTENSION.get(PurePosixPath(response.url.path.lower().removesuffix(".gz")).suffix)
    return next(formats_by_type, None) or format_by_suffix or "json"


def _select_encoding(file: SourceFile, option: str | None, charset: str | None) -> str:
    prefix = _read_prefix(file.path)
    bom_encodings = (encoding for bom, encoding in _ENCODINGS_BY_BOM.items() if prefix.startswith(bom))
    encoding = next(bom_encodings, None) or option or charset or "utf-8"
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise file.create_error(f"the server declares the unknown charset {encoding!r}. Set `encoding`.") from None
    return encoding


def _check_last_line(step: HttpReadOptions, file: SourceFile, response: httpx.Response) -> None:
    """In a body that only the disconnect delimits, an unterminated line is the only evidence of truncation."""
    is_delimited = any(name in response.headers for name in ("Content-Length", "Transfer-Encoding", "Content-Encoding"))
    if is_delimited or step.is_ignored("Content-Length") or not (size := file.path.stat().st_size):
        return
    with file.path.open("rb") as stream:
        stream.seek(max(0, size - 4))
        if not stream.read().rstrip(b"\0").endswith((b"\n", b"\r")):
            raise file.create_error(
                "it has no Content-Length and no final line break, so it may be truncated. "
                "If the server always responds like this, add Content-Length to `ignore_fields`."
            )


def _read_prefix(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)
