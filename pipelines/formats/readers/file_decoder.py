"""Decompresses files and transcodes them to UTF-8."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from dataclasses import replace

from pipelines.errors import AmbiguousInputError
from pipelines.formats.options import is_utf8
from pipelines.formats.raw_table import SourceFile

CHUNK_SIZE = 1 << 20
MAX_EXPANSION_RATIO = 200
MAX_UNCHECKED_BYTES = 256 << 20
# The little-endian mark of UTF-32 starts with that of UTF-16, so it comes first.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
COMMON_ENCODINGS = ("windows-1252", "windows-1250", "windows-1251", "gb18030", "cp932")


def check_expansion(file: SourceFile, size: int) -> None:
    """Reject a decompression bomb. `size` is the uncompressed size of `file` in bytes."""
    if size > max(MAX_UNCHECKED_BYTES, MAX_EXPANSION_RATIO * file.path.stat().st_size):
        raise file.create_error(
            f"it decompresses to over {MAX_UNCHECKED_BYTES >> 20} MB and over {MAX_EXPANSION_RATIO} times its size."
        )


def read_prefix(file: SourceFile, size: int) -> bytes:
    with file.path.open("rb") as stream:
        return stream.read(size)


def decompress_file(file: SourceFile) -> SourceFile:
    if read_prefix(file, 2) != b"\x1f\x8b":
        return file
    target = file.path.with_suffix(".plain")
    try:
        with gzip.open(file.path) as compressed, target.open("wb") as uncompressed:
            while chunk := compressed.read(CHUNK_SIZE):
                uncompressed.write(chunk)
                check_expansion(file, uncompressed.tell())
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise file.create_error(f"its gzip data is corrupt or truncated ({error}).") from error
    return replace(file, path=target)


def transcode_to_utf8(file: SourceFile, encoding: str | None) -> SourceFile:
    """Decode by the byte order mark, else by `encoding`, else as UTF-8, which the readers validate as they read."""
    prefix = read_prefix(file, 4096)
    if prefix[:4] in (b"PK\3\4", b"PAR1", b"\xd0\xcf\x11\xe0", b"%PDF"):
        raise file.create_error(
            "it is not text, but a binary file such as a workbook. Check its extension and `format`."
        )
    encoding = next((name for mark, name in BYTE_ORDER_MARKS.items() if prefix.startswith(mark)), encoding)
    if encoding is None and 0 in prefix[:4]:  # ASCII in UTF-16 is also valid UTF-8
        raise file.create_ambiguity_error(
            f"byte 0x00 at offset {prefix.index(0)} is not text in UTF-8. Set `encoding`, such as utf-16-le.",
            [{"encoding": name} for name in ("utf-16-le", "utf-16-be", "utf-8")],
        )
    if encoding is None or is_utf8(encoding):
        return file
    target = file.path.with_suffix(".utf8")
    with target.open("w", encoding="utf-8", newline="") as text:
        text.writelines(_decode_chunks(file, encoding))
    return replace(file, path=target)


def create_decode_error(file: SourceFile, error: UnicodeError) -> Exception:
    """Return the error for a file that is not UTF-8. The position in `error` is relative to a buffer, not to `file`."""
    try:
        for _ in _decode_chunks(file, "utf-8"):
            pass
    except AmbiguousInputError as located_error:
        return located_error
    return file.create_error(f"it is not valid UTF-8 ({error}). Set `encoding`.")


def _decode_chunks(file: SourceFile, encoding: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding)()
    with file.path.open("rb") as stream:
        try:
            while chunk := stream.read(CHUNK_SIZE):
                yield decoder.decode(chunk)
            yield decoder.decode(b"", final=True)
        except UnicodeError as error:
            problem = f"it is not valid {encoding} ({error})"
            if isinstance(error, UnicodeDecodeError):
                offset = stream.tell() - len(error.object) + error.start
                problem = f"byte 0x{error.object[error.start]:02X} at offset {offset} is not valid {encoding}"
            raise file.create_ambiguity_error(
                f"{problem}. Set `encoding` to the file's encoding, such as windows-1252 for Western European text "
                "or windows-1250 for Central European text.",
                [{"encoding": name} for name in COMMON_ENCODINGS if name != encoding],
            ) from error
