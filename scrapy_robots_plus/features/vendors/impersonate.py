"""Fetches through scrapy-impersonate, which has its own options for connections and sizes."""

from collections.abc import Awaitable

from scrapy import Request
from scrapy.http import Response

from ...crawl.compat import hooks
from ...crawl.fetch.requests import OVERSIZE_FACTOR, hop_of

_CONNECTION_OPTIONS = (
    *("verify", "proxy", "proxies", "proxy_auth", "interface"),
    *("http_version", "ja3", "akamai", "extra_fp"),
)


def send_fetch(send: hooks.Send, max_size: int, fetch: Request) -> Awaitable[Response]:
    of_page = (hop := hop_of(fetch)).page.meta.get("impersonate_args", {})
    names = _CONNECTION_OPTIONS if hop.is_foreign else (*_CONNECTION_OPTIONS, "cert")
    route = {name: of_page[name] for name in names if name in of_page}
    fetch.meta.setdefault("impersonate_args", route)
    # curl needs its own limit, since download_maxsize is ignored until the whole body is there.
    options = fetch.meta.get("impersonate_curl_options", {})
    limit = {"MAXFILESIZE_LARGE": OVERSIZE_FACTOR * max_size}
    fetch.meta["impersonate_curl_options"] = {**options, **limit}
    return send(fetch)
