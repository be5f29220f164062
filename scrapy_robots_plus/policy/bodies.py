"""Reads as much of a robots.txt body as the size limit allows, however well it is compressed."""

from collections.abc import Mapping
from io import BytesIO

from urllib3 import HTTPResponse
from urllib3.exceptions import HTTPError

from .outcomes import Reply

_COMPRESSIONS = {"gzip", "x-gzip", "deflate", "br", "zstd", "compress"}


def bounded_reply(status: int, headers: Mapping[str, str], raw: bytes, limit: int) -> Reply:
    """`raw` is the body as sent, cut anywhere past `limit`. ValueError if it cannot be read."""
    if not 200 <= status < 300:
        return Reply(status, headers)
    body = raw
    if encoding := headers.get("content-encoding", "").lower():
        if encoding in _COMPRESSIONS and encoding not in HTTPResponse.CONTENT_DECODERS:
            raise ValueError(f"no decoder for Content-Encoding: {encoding}")
        stream = HTTPResponse(BytesIO(raw), {"content-encoding": encoding}, preload_content=False)
        try:
            body = stream.read(limit + 1)
        except HTTPError as error:
            raise ValueError(f"a body that is not valid {encoding}") from error
    # One byte more than the limit shows whether the last line within it is whole.
    return Reply(status, headers, body[: limit + 1], max(len(raw), len(body)) > limit)
