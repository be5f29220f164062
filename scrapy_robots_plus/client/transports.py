"""The transports for httpx, for a client that is built around one and not given to `protect`."""

from collections.abc import Callable
from typing import Any
from urllib.request import getproxies

import httpx
from requests.utils import get_environ_proxies, select_proxy

from . import AsyncRobotsClient, RobotsClient
from .with_httpx import Setup, protected


class _Routes:
    """httpx ignores the environment's proxies once it is given a transport, so this keeps them."""

    def __init__(self, client: object, given: Any, kind: Callable[..., Any]) -> None:
        self.robots_client, self._kind = client, kind
        self._by_proxy: dict[str | None, Any] = {None: given or kind()}
        self._has_proxies = given is None and bool(getproxies().keys() - {"no"})
        self._setup = Setup(httpx, client, self._transport_for)

    def _transport_for(self, url: str) -> Any:
        proxy = select_proxy(url, get_environ_proxies(url)) if self._has_proxies else None
        if proxy not in self._by_proxy:
            full = proxy if "://" in str(proxy) else f"http://{proxy}"
            self._by_proxy[proxy] = self._kind(proxy=full)
        return self._by_proxy[proxy]

    def _route(self, request: httpx.Request) -> Any:
        return protected(self._transport_for(str(request.url)), self._setup)


class PoliteTransport(_Routes, httpx.BaseTransport):
    """Checks and paces each request, and raises RobotsRefused for one that may not be sent."""

    def __init__(self, client: RobotsClient, transport: httpx.BaseTransport | None = None) -> None:
        super().__init__(client, transport, httpx.HTTPTransport)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        response: httpx.Response = self._route(request).handle_request(request)
        return response

    def close(self) -> None:
        for transport in self._by_proxy.values():
            transport.close()


class AsyncPoliteTransport(_Routes, httpx.AsyncBaseTransport):
    """PoliteTransport for httpx.AsyncClient."""

    def __init__(
        self, client: AsyncRobotsClient, transport: httpx.AsyncBaseTransport | None = None
    ) -> None:
        super().__init__(client, transport, httpx.AsyncHTTPTransport)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        response: httpx.Response = await self._route(request).handle_async_request(request)
        return response

    async def aclose(self) -> None:
        for transport in self._by_proxy.values():
            await transport.aclose()
