"""scrapy-zyte-api, which would render robots.txt, and retries bans at a pace of its own."""

from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from ...core.request import RequestState
from ...crawl.compat import hooks, http_clients
from ...crawl.fetch.requests import hop_of

_ROUTING = ("geolocation", "ipType", "tags")
_POLICY = "zyte_api_retry_policy"


def route_like_page(settings: BaseSettings, fetch: Request, page: Request) -> None:
    """The fetch asks for plain bytes, and waits for no session, which would wait for the fetch."""
    asked = page.meta.get("zyte_api", False)
    if asked is False:
        asked = page.meta.get("zyte_api_automap", settings.getbool("ZYTE_API_TRANSPARENT_MODE"))
    if asked is False:
        fetch.meta["zyte_api_automap"] = False
        return
    defaults = settings.getdict("ZYTE_API_AUTOMAP_PARAMS")
    known = defaults | (asked if isinstance(asked, dict) else {})
    plain = dict.fromkeys(defaults) | {name: known[name] for name in _ROUTING if name in known}
    fetch.meta.update(zyte_api_automap=plain, zyte_api_session_enabled=False)
    hop_of(fetch).server = "Zyte API"


async def send_with_paced_retries(
    crawler: Crawler, send: hooks.Send, state: RequestState, request: Request
) -> Response:
    """Scrapy does not retry a ban, so Zyte's client still does, but a full delay later."""
    handlers = http_clients.inner_handlers(
        http_clients.handler_for(crawler, http_clients.handler_name(request))
    )
    if (policy := next(filter(None, map(_retry_policy_of, handlers)), None)) is None:
        return await send(request)
    own, delay = request.meta.get(_POLICY), max(state.delay, state.origin.host.learned_delay)
    policy = load_object(own) if isinstance(own, str) else own or policy
    request.meta[_POLICY] = policy.copy(wait=lambda state: max(policy.wait(state), delay))
    try:
        return await send(request)
    finally:
        del request.meta[_POLICY]  # JOBDIR could not pickle the policy.
        request.meta.update({_POLICY: own} if own else {})


def _retry_policy_of(handler: Any) -> Any:
    """scrapy-zyte-api's retry policy, or None for any other handler."""
    if not hasattr(handler, "_retry_policy"):
        return None
    return handler._retry_policy or load_object("zyte_api.zyte_api_retrying")
