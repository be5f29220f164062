"""Signs a crawl's request as it leaves."""

from scrapy import Request
from scrapy.http import Response

from ...crawl.common.messages import plain_headers
from ...crawl.compat import hooks
from . import Signs


async def send_signed(signer: Signs, send: hooks.Send, request: Request) -> Response:
    """No retry, redirect, cache or job sees the signature, and a user's own is left alone."""
    headers = request.headers
    signed = signer.headers_for(request.url, plain_headers(headers))
    earlier = {name: headers.getlist(name) for name in signed if name in headers}
    headers.update(signed)
    try:
        return await send(request)
    finally:
        for name in signed:
            request.headers.pop(name, None)
        request.headers.update(earlier)
