"""scrapy-impersonate, which says nothing while a response arrives."""

from collections.abc import Awaitable

from scrapy import Request
from scrapy.http import Response

from ...crawl.compat import hooks
from ...crawl.fetch.requests import OVERSIZE_FACTOR


def send_with_size_limit(send: hooks.Send, max_size: int, fetch: Request) -> Awaitable[Response]:
    """Set curl's own size limit, since it ignores download_maxsize until it has the whole body."""
    options = fetch.meta.get("impersonate_curl_options", {})
    limit = {"MAXFILESIZE_LARGE": OVERSIZE_FACTOR * max_size}
    fetch.meta["impersonate_curl_options"] = {**options, **limit}
    return send(fetch)
