"""Gives a request to its download handler, which must not resend it too soon."""

import logging
from collections.abc import Awaitable
from functools import partial
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response

from ...core.request import RequestState
from ..common.messages import HOP
from ..compat import hooks, http_clients, seams
from ..fetch.fetcher import Fetcher
from ..interfaces import SendWrapper

logger = logging.getLogger(__name__)


class Handlers:
    def __init__(self, crawler: Crawler, fetcher: Fetcher, wrap: SendWrapper) -> None:
        self._crawler, self.fetcher, self._wrap = crawler, fetcher, wrap
        self._allowed: dict[str, bool] = {}  # Whether each handler may resend now, by its name.
        # The handlers that wrap others, and have had a paced request.
        self._wrapped: set[str] = set()
        self._unknown: set[type] = set()
        self._twins: dict[str, Any] = {}

    def warn_of_unknown_handlers(self) -> None:
        chosen = self._crawler.settings.getdict("DOWNLOAD_HANDLERS")
        for scheme in filter(chosen.get, ("http", "https")):
            self._warn_if_unknown(scheme)

    def _warn_if_unknown(self, name: str) -> None:
        handler = http_clients.handler_for(self._crawler, name)
        is_known = any(
            map(http_clients.is_scrapys_http_handler, http_clients.inner_handlers(handler))
        )
        if handler and not is_known and type(handler) not in self._unknown:
            self._unknown.add(type(handler))
            logger.warning(
                "The download handler %s has an HTTP client that this plugin cannot set. If it "
                "resends failed requests by itself, a site with a Crawl-delay gets them early, so "
                "turn its retries off.",
                f"{type(handler).__module__}.{type(handler).__name__}",
            )

    def send(
        self, send: hooks.Send, request: Request, state: RequestState | None
    ) -> Awaitable[Response]:
        """Every request leaves from here, after its last wait."""
        name = http_clients.handler_name(request)
        if HOP in request.meta and (twin := self._twin_for_fetches(name)):
            send = twin.download_request
        elif state and (state.delay or (state.origin.host.health and state.origin.host.backoff)):
            send = partial(self._send_paced, send, name)
        elif not self._allowed.get(name) and name not in self._wrapped:
            self._set(name, may_resend=True)  # Stock Scrapy lets its HTTP client resend.
        send = self._wrap(send, request, state)
        return self.fetcher.transfer(send, request) if HOP in request.meta else send(request)

    def stop(self, problem: str) -> None:
        """End a crawl in which requests could go out early."""
        seams.stop(self._crawler, seams.HookError(self._crawler, problem))

    def _twin_for_fetches(self, name: str) -> Any:
        """A handler for our own requests, if they could use up the connections of the pages."""
        if name not in self._twins:
            handler, twin = http_clients.handler_for(self._crawler, name), None
            if http_clients.has_few_connections(self._crawler, handler):
                twin = http_clients.twin_with_many_connections(self._crawler, handler)
                self._crawler.signals.connect(twin.close, signals.engine_stopped)
            self._twins[name] = twin
        http_clients.set_resending(self._twins[name], may_resend=False)
        return self._twins[name]

    def _send_paced(self, send: hooks.Send, name: str, request: Request) -> Awaitable[Response]:
        if len(self._set(name, may_resend=False)) > 1:
            # A wrapper may wait before it sends, so resending stays off for it from now on.
            self._wrapped.add(name)
        return send(request)

    def _set(self, name: str, may_resend: bool) -> list[Any]:
        is_new = name not in self._allowed
        if is_new and name in self._crawler.settings.getdict("DOWNLOAD_HANDLERS_BY_NAME"):
            self._warn_if_unknown(name)
        self._allowed[name] = may_resend
        handlers = list(http_clients.inner_handlers(http_clients.handler_for(self._crawler, name)))
        for handler in handlers:
            http_clients.set_resending(handler, may_resend)
        return handlers
