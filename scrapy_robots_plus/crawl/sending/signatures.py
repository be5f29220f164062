"""Puts a signature on a request for just as long as its download handler has it."""

from scrapy import Request
from scrapy.http import Response

from ...signing import Signs
from .. import hooks


async def send_signed(signer: Signs, send: hooks.Download, request: Request) -> Response:
    """No retry, redirect, cache or job sees the signature, and a user's own is left alone."""
    headers = request.headers
    if b"Signature" in headers:
        return await send(request)
    host = headers.get(b"Host")
    signed = signer.headers_for(request.url, host.decode("latin-1") if host else None)
    earlier = {name: headers.getlist(name) for name in signed if name in headers}
    headers.update(signed)
    try:
        return await send(request)
    finally:
        for name in signed:
            request.headers.pop(name, None)
        request.headers.update(earlier)
