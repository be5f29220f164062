"""Gives a request to its download handler: signed, guarded, and never to be resent too soon."""

import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.asyncio import is_asyncio_available
from scrapy.utils.misc import load_object

from ...core.pacing.state import Visit
from ...features.signing import Signs
from ...urls import site_of
from ..common.messages import HOP, bypass_of, config_of, plain_headers, signer_of
from ..compat import hooks
from ..fetch.fetcher import Fetcher
from ..reports import trail_of

logger = logging.getLogger(__name__)

_ZYTE_POLICY = "zyte_api_retry_policy"


Render = Callable[[hooks.Send, Request, Visit | None], Awaitable[Response]]


class Handlers:
    """`render` sends a request of scrapy-playwright's, under the browser's guard."""

    def __init__(self, crawler: Crawler, fetcher: Fetcher, render: Render) -> None:
        self._crawler, self._fetcher, self._render = crawler, fetcher, render
        self._signer, self._trail = signer_of(crawler), trail_of(crawler)
        self._allowed: dict[str, bool] = {}  # This is how each handler is set now, by its name.
        self._wrapped: set[str] = set()  # These are wrappers, and have had a paced request.
        self._unknown: set[type] = set()

    def warn_of_unknown_handlers(self) -> None:
        chosen = self._crawler.settings.getdict("DOWNLOAD_HANDLERS")
        for scheme in filter(chosen.get, ("http", "https")):
            self._warn_if_unknown(scheme)

    def _warn_if_unknown(self, name: str) -> None:
        handler = hooks.handler_for(self._crawler, name)
        is_known = any(map(hooks.is_scrapys_http_handler, hooks.inner_handlers(handler)))
        if handler and not is_known and type(handler) not in self._unknown:
            self._unknown.add(type(handler))
            logger.warning(
                "The download handler %s has an HTTP client that this plugin cannot set. If it "
                "resends failed requests by itself, a site with a Crawl-delay gets them early, so "
                "turn its retries off.",
                f"{type(handler).__module__}.{type(handler).__name__}",
            )

    def send(self, send: hooks.Send, request: Request, visit: Visit | None) -> Awaitable[Response]:
        """Every request leaves from here, after its last wait."""
        meta, name = request.meta, hooks.handler_name(request)
        is_rendered = meta.get("playwright") and HOP not in meta and is_asyncio_available()
        if self._signer and not is_rendered:  # The guard signs each request of a browser.
            send = partial(_send_signed, self._signer, send)
        if visit and (visit.delay or visit.origin.host.backoff):
            delay = max(visit.delay, visit.origin.host.learned_delay)
            send = partial(self._send_paced, send, name=name, delay=delay)
        elif not self._allowed.get(name) and name not in self._wrapped:
            self._set(name, may_resend=True)  # That is how stock Scrapy has it.
        if HOP in meta:
            return self._fetcher.transfer(send, request)
        return self._render(send, request, visit) if is_rendered else send(request)

    async def send_unchecked(self, send: hooks.Send, request: Request) -> Response:
        started_at, status = time.monotonic(), None
        try:
            response = await self.send(send, request, None)
            status = response.status
            return response
        finally:
            if self._trail and (site := site_of(request.url)):
                bypass = bypass_of(request, site, config_of(self._crawler))
                self._trail.bypassed(request.url, started_at, bypass, status)

    def _send_paced(
        self, send: hooks.Send, request: Request, name: str, delay: float
    ) -> Awaitable[Response]:
        handlers = self._set(name, may_resend=False)
        if policy := next(filter(None, map(hooks.zyte_retry_policy, handlers)), None):
            return _send_through_zyte(send, request, policy, delay)
        if len(handlers) > 1:
            # A wrapper may wait before it sends, and another request must not undo this meanwhile.
            self._wrapped.add(name)
        return send(request)

    def _set(self, name: str, may_resend: bool) -> list[Any]:
        is_new = name not in self._allowed
        if is_new and name in self._crawler.settings.getdict("DOWNLOAD_HANDLERS_BY_NAME"):
            self._warn_if_unknown(name)
        self._allowed[name] = may_resend
        handlers = list(hooks.inner_handlers(hooks.handler_for(self._crawler, name)))
        for handler in handlers:
            hooks.adjust_http_client(handler, may_resend)
        return handlers


async def _send_signed(signer: Signs, send: hooks.Send, request: Request) -> Response:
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


async def _send_through_zyte(
    send: hooks.Send, request: Request, policy: Any, delay: float
) -> Response:
    """Scrapy does not retry a ban, so Zyte's client still does, but a full delay later."""
    own = request.meta.get(_ZYTE_POLICY)
    policy = load_object(own) if isinstance(own, str) else own or policy
    request.meta[_ZYTE_POLICY] = policy.copy(wait=lambda state: max(policy.wait(state), delay))
    try:
        return await send(request)
    finally:
        del request.meta[_ZYTE_POLICY]  # JOBDIR could not keep it.
        request.meta.update({_ZYTE_POLICY: own} if own else {})
