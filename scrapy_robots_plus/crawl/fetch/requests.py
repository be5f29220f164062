"""The requests for robots.txt. They get in where the page would, and leak nothing."""

import time
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from urllib.parse import unquote
from weakref import WeakValueDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Headers, Response
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.httpobj import urlparse_cached
from twisted.python.failure import Failure

from ...core.origin import Origin
from ...core.rules.bodies import Reply
from ...core.rules.failures import FetchFailure
from ...core.rules.fetching import WITHHOLDING_STATUSES, Attempt
from ...core.rules.headers import joined_cookies, may_be_a_login, may_be_copied, suits_robots_txt
from ...settings import Config
from ...urls import is_public_suffix, site_of
from ..common.messages import HOP, plain_headers
from ..compat import hooks, http_clients
from ..interfaces import FetchPreparer

# A handler that cannot be stopped at the size limit gives up at this many times that size.
OVERSIZE_FACTOR = 8

# `Attempt` decides on redirects, retries, caching and size, so Scrapy's middlewares must not.
_OWN_META = {
    "dont_obey_robotstxt": True,
    "allow_offsite": True,
    "dont_redirect": True,
    "dont_retry": True,
    "dont_cache": True,
    "dont_merge_cookies": True,
    "download_maxsize": 0,
    "download_warnsize": 0,
    "download_fail_on_dataloss": True,
}
_FOR_ANY_SITE = ("user-agent", "proxy-authorization", "accept-encoding")
_SIGNATURE = ("signature", "signature-input", "signature-agent")


class PutOff(IgnoreRequest):
    """A request of a fetch was not sent, because of its site's pause, hours or far-off turn."""


@dataclass
class Hop:
    """One request of an attempt."""

    url: str
    page: Request
    headers: dict[str, bytes]  # The attempt's own headers, such as validators.
    takes_a_turn: bool
    is_foreign: bool  # The URL is on another site than the page's headers were meant for.
    earlier_failures: int
    timeout: float
    is_anonymous: bool
    is_refresh: bool  # This run has rules for the site already.
    # A service, such as Zyte API, that gets the request in place of its site.
    server: str | None = None
    cookies_of_page: bytes = b""
    sends: int = 0
    bytes_received: int = 0
    seconds: float | None = None  # How long the transfer took.
    passed_middlewares: bool = False
    is_abandoned: bool = False  # The middlewares held the request for too long.
    via_proxy: bool = False
    reply: Reply | None = None  # This, or else `error`, is what the latest transfer gave.
    error: Exception | None = None
    result: Response | Failure | None = None


# Meta has only a hop's number, since middlewares may copy or serialise it.
_hops: WeakValueDictionary[int, Hop] = WeakValueDictionary()
_numbers = count(1)


def hop_of(fetch: Request) -> Hop:
    return _hops[fetch.meta[HOP]]


def live_hop_of(request: Request) -> Hop | None:
    """A middleware's copy of a fetch that has ended is an ordinary request from now on."""
    if (hop := _hops.get(request.meta[HOP])) is None:
        del request.meta[HOP]
    return hop


class FetchRequests:
    def __init__(self, crawler: Crawler, config: Config, prepare: FetchPreparer) -> None:
        self._crawler, self._config, self._prepare = crawler, config, prepare
        self._cookies = crawler.get_downloader_middleware(CookiesMiddleware)
        self._default_headers = Headers(crawler.settings.getdict("DEFAULT_REQUEST_HEADERS"))

    def build(
        self, origin: Origin, attempt: Attempt, page: Request, timeout: float
    ) -> tuple[Request, Hop]:
        own = {name: value.encode("latin-1", "replace") for name, value in attempt.headers.items()}
        is_foreign = site_of(attempt.url) != site_of(page.url)
        failures = origin.outage.attempts if origin.outage else 0
        # A login form may end the session that it is sent.
        is_for_a_form = origin.has_had_rules and attempt.was_led_to_a_login_form
        is_anonymous = attempt.is_anonymous or is_for_a_form
        hop = Hop(
            attempt.url,
            page,
            own,
            attempt.takes_a_turn,
            is_foreign,
            failures,
            timeout,
            is_anonymous,
            is_refresh=origin.has_had_rules,
        )
        headers = Headers(
            (name, values)
            for name, values in page.headers.items()
            if _lower(name) in _FOR_ANY_SITE or not hop.is_foreign
            if may_be_copied(_lower(name), b"".join(values).decode("latin-1"), origin.site)
        )
        logs_in = not (is_foreign or is_anonymous)
        keys = (hooks.LOGIN_META if logs_in else ()) + (() if is_foreign else hooks.FTP_META)
        request = self._request(hop, headers, keys)
        self._prepare(request, page)
        if logs_in:
            self._share_cookies(request, hop)
            _add_login_of_url(request, page)
        if failures:  # A middleware may take another route for a retry.
            request.meta["retry_times"] = failures
        if attempt.is_for_robots_txt:
            # Scrapy's own request for robots.txt has this key.
            request.meta["is_robotstxt_request"] = True
        self._add_own_headers(request, hop)
        return request, hop

    def _request(self, hop: Hop, headers: Headers, copied_keys: tuple[str, ...]) -> Request:
        """A request that takes its page's route."""
        page, keys = hop.page, (*self._config.copy_meta, "download_handler", *copied_keys)
        meta = {key: page.meta[key] for key in keys if key in page.meta}
        if "proxy_headers" in page.meta and "proxy" in keys:
            meta["proxy_headers"] = page.meta["proxy_headers"]
        if hooks.has_automatic_proxy(page):
            meta.pop("proxy", None)
        if page.meta.get("proxy") and not meta.get("proxy"):
            headers.pop("Proxy-Authorization", None)
        elif meta.get("proxy") and "Proxy-Authorization" in headers:
            hooks.bind_proxy_password(meta, page.meta)
        _hops[number := next(_numbers)] = hop
        meta |= {**_OWN_META, "download_timeout": hop.timeout, HOP: number}
        return Request(hop.url, NO_CALLBACK, headers=headers, meta=meta, priority=1000)

    def finish(self, request: Request) -> None:
        """Undo what settings and middlewares add to every request, where it does not belong."""
        hop, headers = hop_of(request), request.headers
        # If the site differs, a middleware has rewritten the request for some API, and needs its
        # headers.
        if site_of(request.url) == site_of(hop.url):
            own = set(map(str.lower, hop.headers))
            for name in map(_lower, list(headers)):
                if name in _FOR_ANY_SITE or name in own:
                    continue
                if name in _SIGNATURE and not self._is_static_signature(name, headers):
                    continue  # A middleware has signed this very request.
                is_harmless = name == "accept" and b"*/*" in b"".join(headers.getlist(name))
                is_login = hop.is_anonymous and may_be_a_login(name)
                if hop.is_foreign or is_login or not (is_harmless or suits_robots_txt(name)):
                    del headers[name]
            self._add_own_headers(request, hop)  # CookiesMiddleware has replaced the header.
            if not request.meta.get("proxy"):
                headers.pop("Proxy-Authorization", None)
                request.meta.pop("proxy_headers", None)
        request.meta.pop("body_file", None)
        handler = http_clients.handler_for(self._crawler, http_clients.handler_name(request))
        if not http_clients.signals_each_chunk(handler):
            request.meta["download_maxsize"] = OVERSIZE_FACTOR * self._config.max_size

    def answered(self, request: Request, reply: Reply) -> None:
        """Say what the middlewares may do with an answer, before they get it."""
        hop, meta = hop_of(request), request.meta
        # A retry middleware of the user's may get past a bare 401 or 403, and so get the file.
        answer = FetchFailure.from_answer(hop.url, reply.status, reply.headers, time.time())
        is_withheld = reply.status in WITHHOLDING_STATUSES and not answer.is_pages_failure
        meta["dont_retry"] = hop.is_anonymous or hop.is_refresh or not is_withheld
        if "set-cookie" in reply.headers:
            meta["dont_merge_cookies"] = True
            self._keep_cookies(request, hop, reply.headers["set-cookie"].split("\n"))

    def _keep_cookies(self, request: Request, hop: Hop, lines: list[str]) -> None:
        """The pages get a first fetch's cookies, as in stock Scrapy. A refresh only renews one.

        A guest's cookie must not replace a login that the fetch did not send.
        """
        if not self._cookies or hop.is_anonymous or hop.page.meta.get("dont_merge_cookies"):
            return
        jar = self._cookies.jars[hop.page.meta.get("cookiejar")]
        # The URL has https, so that a login in a Secure cookie counts too.
        later = Request(urlparse_cached(request)._replace(scheme="https").geturl())
        jar.add_cookie_header(later)
        sent, held, given = _cookies_in(request), _cookies_in(later), _cookie_names(lines)
        renews, replaces = given & _cookie_names(held & sent), given & _cookie_names(held ^ sent)
        if replaces or (hop.is_refresh and not renews):
            return
        # Scrapy's middleware would stop the crawl to download the list of public suffixes.
        headers = {"Set-Cookie": [line.encode("latin-1") for line in lines]}
        for cookie in jar.make_cookies(Response(request.url, headers=headers), request):
            if not (cookie.domain_specified and is_public_suffix(cookie.domain)):
                jar.set_cookie_if_ok(cookie, request)

    def _is_static_signature(self, name: str, headers: Headers) -> bool:
        is_from_settings = headers.getlist(name) == self._default_headers.getlist(name)
        return is_from_settings and name != "signature-agent"  # Signature-Agent is no secret.

    def _share_cookies(self, request: Request, hop: Hop) -> None:
        """The fetch uses its page's jar, since any answer may renew the session."""
        page = hop.page
        if not self._cookies or page.meta.get("dont_merge_cookies"):
            return
        request.meta.update(dont_merge_cookies=False, cookiejar=page.meta.get("cookiejar"))
        # Let Scrapy pick the page's own cookies for this URL, in a jar that is not kept.
        if page.cookies:
            given = Request(request.url, cookies=deepcopy(page.cookies))
            CookiesMiddleware().process_request(given)
            hop.cookies_of_page = given.headers.get("Cookie") or b""

    def _add_own_headers(self, request: Request, hop: Hop) -> None:
        """The page may have been queued long ago, so the jar's cookies outrank its own."""
        known = hop.cookies_of_page, *request.headers.getlist("Cookie")
        cookies = (one.decode("latin-1") for one in (*known, hop.headers.get("Cookie", b"")))
        request.headers.update(hop.headers)
        if joined := joined_cookies(*cookies):
            request.headers["Cookie"] = joined.encode("latin-1")


def has_login(request: Request) -> bool:
    return any(may_be_a_login(_lower(name)) for name in request.headers)


def _cookies_in(request: Request) -> set[str]:
    return set(plain_headers(request.headers).get("cookie", "").split("; "))


def _cookie_names(cookies: Iterable[str]) -> set[str]:
    return {cookie.partition("=")[0].strip() for cookie in cookies if cookie}


def _lower(name: bytes) -> str:
    """Since Scrapy 2.20 a header's name stays as it was spelt."""
    return name.decode("latin-1").lower()


def _add_login_of_url(request: Request, page: Request) -> None:
    """Copy a login from the page's URL, where a later middleware would look for it."""
    url = urlparse_cached(page)
    if url.username or url.password:
        request.meta.setdefault("http_user", unquote(url.username or ""))
        request.meta.setdefault("http_pass", unquote(url.password or ""))
