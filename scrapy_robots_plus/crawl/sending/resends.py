"""Keeps download handlers from sending a paced request again sooner than its site asked."""

import logging
from collections.abc import Awaitable
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.misc import load_object

from .. import hooks

logger = logging.getLogger(__name__)

_ZYTE_POLICY = "zyte_api_retry_policy"


class Resends:
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._allowed: dict[str, bool] = {}  # This is how each scheme's handler is set now.
        self._wrapped: set[str] = set()  # These schemes have had a paced request go to a wrapper.

    def warn_of_unknown_handlers(self) -> None:
        chosen = self._crawler.settings.getdict("DOWNLOAD_HANDLERS")
        handlers = (
            hooks.handler_for(self._crawler, one) for one in ("http", "https") if chosen.get(one)
        )
        unknown = {
            f"{type(handler).__module__}.{type(handler).__name__}"
            for handler in filter(None, handlers)
            if not any(map(hooks.is_scrapys_http_handler, hooks.inner_handlers(handler)))
        }
        for name in sorted(unknown):
            logger.warning(
                "The download handler %s has an HTTP client that this plugin cannot set. If it "
                "resends failed requests by itself, a site with a Crawl-delay gets them early, so "
                "turn its retries off.",
                name,
            )

    def allow(self, request: Request) -> None:
        """Let the client resend the unpaced request that starts next, as in stock Scrapy."""
        scheme = urlparse_cached(request).scheme
        if not self._allowed.get(scheme) and scheme not in self._wrapped:
            self._set(scheme, may_resend=True)

    def send_paced(
        self, send: hooks.Download, request: Request, delay: float
    ) -> Awaitable[Response]:
        scheme = urlparse_cached(request).scheme
        handlers = self._set(scheme, may_resend=False)
        if policy := next(filter(None, map(hooks.zyte_retry_policy, handlers)), None):
            return _send_through_zyte(send, request, policy, delay)
        if len(handlers) > 1:
            # A wrapper may wait before it sends, and another request must not undo this meanwhile.
            self._wrapped.add(scheme)
        return send(request)

    def _set(self, scheme: str, may_resend: bool) -> list[Any]:
        self._allowed[scheme] = may_resend
        handlers = list(hooks.inner_handlers(hooks.handler_for(self._crawler, scheme)))
        for handler in handlers:
            hooks.adjust_http_client(handler, may_resend)
        return handlers


async def _send_through_zyte(
    send: hooks.Download, request: Request, policy: Any, delay: float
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
