"""The transports for httpx, for a client that is built around one and not given to `protect`."""

from collections.abc import Iterator
from typing import Any

import httpx

from . import AsyncRobotsClient, RobotsClient


class _Routes:
    """httpx ignores the environment's proxies once given a transport, so an inner client routes."""

    def __init__(self, client: Any, http: Any) -> None:
        self.robots_client, self._http = client, client.protect(http)

    def _route(self, request: httpx.Request) -> Any:
        return self._http._transport_for_url(request.url)

    def _transports(self) -> Iterator[Any]:
        """These are closed directly, since a client closes only once and a transport is reused."""
        return filter(None, (self._http._transport, *self._http._mounts.values()))


class PoliteTransport(_Routes, httpx.BaseTransport):
    """Checks and paces each request, and raises RobotsRefused for one that may not be sent."""

    def __init__(self, client: RobotsClient, transport: httpx.BaseTransport | None = None) -> None:
        super().__init__(client, httpx.Client(transport=transport))

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        response: httpx.Response = self._route(request).handle_request(request)
        return response

    def close(self) -> None:
        for transport in self._transports():
            transport.close()


class AsyncPoliteTransport(_Routes, httpx.AsyncBaseTransport):
    """PoliteTransport for httpx.AsyncClient."""

    def __init__(
        self, client: AsyncRobotsClient, transport: httpx.AsyncBaseTransport | None = None
    ) -> None:
        super().__init__(client, httpx.AsyncClient(transport=transport))

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        response: httpx.Response = await self._route(request).handle_async_request(request)
        return response

    async def aclose(self) -> None:
        for transport in self._transports():
            await transport.aclose()
