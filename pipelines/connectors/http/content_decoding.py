"""Decompresses a response body. httpx's own decoders accept a truncated stream, and drop all but the first member."""

import zlib
from collections.abc import Iterator

import httpx

from pipelines.errors import StepError

ACCEPTED_ENCODINGS = "gzip, deflate"
MAX_CHUNK_BYTES = 1 << 20
_ZLIB_ENCODINGS = {"gzip", "x-gzip", "deflate"}
_UNSUPPORTED_ENCODINGS = {"br", "zstd", "compress"}


def iter_body(response: httpx.Response) -> Iterator[bytes]:
    """Yield the decompressed body. Raise `httpx.DecodingError` if it is corrupt or truncated."""
    chunks = response.iter_raw()
    for encoding in reversed(response.headers.get_list("Content-Encoding", split_commas=True)):
        if (encoding := encoding.lower()) in _UNSUPPORTED_ENCODINGS:
            raise StepError(f"The response's Content-Encoding is {encoding}, not one of: {ACCEPTED_ENCODINGS}.")
        if encoding in _ZLIB_ENCODINGS:
            chunks = _decompress_chunks(chunks, encoding)
    try:
        yield from chunks
    except zlib.error as error:
        raise httpx.DecodingError(
            f"the compressed body is corrupt or truncated ({error})", request=response.request
        ) from None


def _decompress_chunks(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    decompressor = None
    for chunk in chunks:
        while chunk:
            if decompressor is None or decompressor.eof:
                # Some servers omit the zlib header of `deflate`. Adding 32 accepts a zlib or a gzip header.
                has_header = encoding != "deflate" or chunk[0] & 0x0F == zlib.DEFLATED
                decompressor = zlib.decompressobj(zlib.MAX_WBITS + 32 if has_header else -zlib.MAX_WBITS)
            yield decompressor.decompress(chunk, MAX_CHUNK_BYTES)
            chunk = decompressor.unused_data if decompressor.eof else decompressor.unconsumed_tail
    if decompressor is not None:
        yield decompressor.flush()
        if not decompressor.eof:
            raise zlib.error("no end-of-stream marker")
