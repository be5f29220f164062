"""A response to a robots.txt request, with a body of bounded size that is known to be whole.

Scrapy and urllib3 take a compressed stream that ends early for a whole one, so it is read here.
"""

import sys
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import brotli

from .headers import Headers

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_MEMBERS, MAX_CODINGS = 1000, 4


class Reply(NamedTuple):
    """One HTTP response. Header names are in lower case, and the body is decompressed."""

    status: int
    headers: Headers
    body: bytes = b""
    truncated: bool = False


def bounded_reply(status: int, headers: Headers, raw: bytes, limit: int) -> Reply:
    """`raw` is the body as sent, cut anywhere past `limit`. ValueError if it cannot be read."""
    if not 200 <= status < 300:
        return Reply(status, headers)
    body, is_cut = decoded(raw, headers.get("content-encoding", ""), limit)
    # One byte more than the limit shows whether the last line within it is whole.
    return Reply(status, headers, body[: limit + 1], is_cut)


def decoded(raw: bytes, encodings: str, limit: int) -> tuple[bytes, bool]:
    """A body without its Content-Encoding, and whether it is cut at the limit."""
    body, is_cut = raw, len(raw) > limit
    names = [name.strip() for name in reversed(encodings.lower().split(","))]
    if sum(name in _DECODERS for name in names) > MAX_CODINGS:
        raise ValueError(f"a body that is compressed more than {MAX_CODINGS} times over")
    for encoding in names:
        if encoding == "compress":
            raise ValueError(f"no decoder for Content-Encoding: {encoding}")
        # Unknown codings pass, since some servers put a charset in this header.
        if body and encoding in _DECODERS:
            try:
                body, has_ended = _DECODERS[encoding](body, limit + 1)
            except (zlib.error, brotli.error, zstd.ZstdError) as error:
                raise ValueError(f"a body that is not valid {encoding}") from error
            is_cut |= len(body) > limit
            if not (has_ended or is_cut):
                raise ValueError(f"a {encoding} body that ends early")
    return body, is_cut


def _members(new_decoder: Callable[[], Any], raw: bytes, size: int) -> tuple[bytes, bool]:
    """Decompress streams that follow each other, as gzip allows. True if the last is whole."""
    body, magic = b"", raw[:2]
    for _ in range(MAX_MEMBERS):
        decoder = new_decoder()
        body += decoder.decompress(raw, size - len(body))
        if len(body) >= size or not (raw := decoder.unused_data).startswith(magic):
            return body, decoder.eof
    return body, False


def _deflate(raw: bytes, size: int) -> tuple[bytes, bool]:
    has_zlib_header = raw[0] & 15 == 8 and int.from_bytes(raw[:2], "big") % 31 == 0
    return _members(partial(zlib.decompressobj, 15 if has_zlib_header else -15), raw, size)


def _brotli(raw: bytes, size: int) -> tuple[bytes, bool]:
    decoder = brotli.Decompressor()
    return decoder.process(raw, output_buffer_limit=size), decoder.is_finished()


_gzip = partial(_members, partial(zlib.decompressobj, 31))
_DECODERS: dict[str, Callable[[bytes, int], tuple[bytes, bool]]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "br": _brotli,
    "zstd": partial(_members, zstd.ZstdDecompressor),
}
