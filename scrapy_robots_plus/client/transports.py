"""The transports for httpx. robots.txt goes through the wrapped transport too, and so its proxy."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, closing
from functools import partial
from threading import Event
from typing import Any, NoReturn, cast
from urllib.request import getproxies
from weakref import ref

import httpx
from requests.utils import get_environ_proxies, select_proxy

from ..politeness.bodies import Reply, bounded_reply
from ..politeness.fetching import Attempt, Outcome
from ..politeness.headers import by_name
from ..urls import without_password
from . import AsyncRobotsClient, RobotsClient
from .core import Core, Progress
from .download import failure_from, timed_out
from .exchange import ErrorBody, exchange

_DEFAULT_AGENT = f"python-httpx/{httpx.__version__}"


class PoliteTransport(httpx.BaseTransport):
    """Checks and paces each request, and raises RobotsRefused for one that may not be sent."""

    def __init__(self, client: RobotsClient, transport: httpx.BaseTransport | None = None) -> None:
        self._client, self._routes = client, _Routes(transport, httpx.HTTPTransport)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        client = self._client
        call = _BlockingCall(client.core, client.user_agent, self._routes, request)
        return client.runtime.run(exchange(client.core, call))

    def close(self) -> None:
        for transport in self._routes.by_proxy.values():
            transport.close()


class AsyncPoliteTransport(httpx.AsyncBaseTransport):
    """PoliteTransport for httpx.AsyncClient."""

    def __init__(
        self, client: AsyncRobotsClient, transport: httpx.AsyncBaseTransport | None = None
    ) -> None:
        self._client, self._routes = client, _Routes(transport, httpx.AsyncHTTPTransport)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        core = await self._client.opened()
        return await exchange(
            core, _AsyncCall(core, self._client.user_agent, self._routes, request)
        )

    async def aclose(self) -> None:
        for transport in self._routes.by_proxy.values():
            await transport.aclose()


class _Routes:
    """httpx ignores the environment's proxies once it is given a transport, so this keeps them."""

    def __init__(self, given: Any, kind: Callable[..., Any]) -> None:
        self.by_proxy: dict[str | None, Any] = {None: given or kind()}
        self._kind = kind
        self._has_proxies = given is None and bool(getproxies().keys() - {"no"})

    def proxy_for(self, url: str) -> str | None:
        return select_proxy(url, get_environ_proxies(url)) if self._has_proxies else None

    def transport_for(self, url: str) -> Any:
        if (proxy := self.proxy_for(url)) not in self.by_proxy:
            self.by_proxy[proxy] = self._kind(
                proxy=proxy if "://" in str(proxy) else f"http://{proxy}"
            )
        return self.by_proxy[proxy]


class _Call:
    network_errors: tuple[type[Exception], ...] = (
        httpx.TimeoutException,
        httpx.NetworkError,
        httpx.RemoteProtocolError,
    )

    def __init__(self, core: Core, own_agent: str, routes: _Routes, request: httpx.Request) -> None:
        self._core, self._routes, self._request = core, routes, request
        self.url, self.method = str(request.url), request.method
        self._transport = routes.transport_for(self.url)
        self.proxy = routes.proxy_for(self.url)
        self.agent: str = request.headers.get("User-Agent", _DEFAULT_AGENT)
        if self.agent == _DEFAULT_AGENT:
            self.agent = request.headers["User-Agent"] = own_agent
        self.body = (
            b"".join(request.stream) if isinstance(request.stream, httpx.ByteStream) else None
        )

    def header(self, name: str) -> str | None:
        value: str | None = self._request.headers.get(name)
        return value

    def refuse_url(self) -> NoReturn:
        raise httpx.UnsupportedProtocol(f"no valid HTTP site in {without_password(self.url)!r}")

    def describe(self, response: httpx.Response) -> tuple[int, Mapping[str, str]]:
        return response.status_code, response.headers

    async def preload(self, response: httpx.Response) -> None:
        """A transport is not told whether its caller wants a stream."""

    def follow(self, response: httpx.Response, end: Callable[[], None]) -> Progress | None:
        if response.is_closed:  # Its transport has read it.
            return None
        response.stream = body = _Body(response.stream, end)
        weak = ref(body)
        return lambda: alive.chunks if (alive := weak()) else None

    def _is_block_page(
        self, response: httpx.Response, raw: bytes, test: Callable[[object], bool]
    ) -> bool:
        """The test gets a copy, so that the program still finds the body unread."""
        response.stream = stream = httpx.ByteStream(raw)
        copy = httpx.Response(
            response.status_code, headers=response.headers, stream=stream, request=self._request
        )
        copy.read()
        if is_block_page := test(copy):
            response.status_code = 503
        return is_block_page

    def _with(self, more_headers: Mapping[str, str]) -> httpx.Request:
        """A copy, since a redirect takes on the headers of the original."""
        if not more_headers:
            return self._request
        given = self._request
        request = httpx.Request(
            given.method,
            given.url,
            headers=given.headers,
            stream=given.stream,
            extensions=given.extensions,
        )
        request.headers.update(more_headers)
        return request

    def _reply(self, response: httpx.Response, raw: bytes) -> Reply:
        headers = by_name(response.headers.multi_items())
        return bounded_reply(response.status_code, headers, raw, self._core.config.max_size)


class _BlockingCall(_Call):
    async def send(self, more_headers: Mapping[str, str]) -> httpx.Response:
        send = partial(self._transport.handle_request, self._with(more_headers))
        response: httpx.Response = await self._core.runtime.blocking(send)
        return response

    async def is_block_page(self, response: httpx.Response, test: Callable[[object], bool]) -> bool:
        def is_block_page() -> bool:
            with closing(cast(httpx.SyncByteStream, response.stream)) as stream:
                return self._is_block_page(response, b"".join(stream), test)

        return await self._core.runtime.blocking(is_block_page)

    async def read(self, response: httpx.Response) -> None:
        def read() -> None:
            with closing(stream):
                all(map(body.takes_more_after, stream))

        body, stream = ErrorBody(), cast(httpx.SyncByteStream, response.stream)
        await self._core.runtime.blocking(read)
        response.stream = httpx.ByteStream(bytes(body))

    async def download(self, attempt: Attempt, agent: str, timeout: float) -> Outcome:
        is_cut = Event()

        def get(url: str, headers: dict[str, str]) -> Reply:
            raw = b""
            with closing(
                self._routes.transport_for(url).handle_request(_get(url, headers, timeout))
            ) as response:
                for chunk in response.stream:
                    if len(raw := raw + chunk) > self._core.config.max_size or is_cut.is_set():
                        break
            return self._reply(response, raw)

        fetch = partial(self._core.downloader.fetch_with, get, attempt, agent, timeout, is_cut.set)
        return await self._core.runtime.blocking(fetch)


class _AsyncCall(_Call):
    async def send(self, more_headers: Mapping[str, str]) -> httpx.Response:
        transport: httpx.AsyncBaseTransport = self._transport
        return await transport.handle_async_request(self._with(more_headers))

    async def is_block_page(self, response: httpx.Response, test: Callable[[object], bool]) -> bool:
        async with aclosing(cast(httpx.AsyncByteStream, response.stream)) as stream:
            raw = b"".join([chunk async for chunk in stream])
        return self._is_block_page(response, raw, test)

    async def read(self, response: httpx.Response) -> None:
        body = ErrorBody()
        async with aclosing(cast(httpx.AsyncByteStream, response.stream)) as stream:
            async for chunk in stream:
                if not body.takes_more_after(chunk):
                    break
        response.stream = httpx.ByteStream(bytes(body))

    async def download(self, attempt: Attempt, agent: str, timeout: float) -> Outcome:
        try:
            return await asyncio.wait_for(self._attempt(attempt, agent, timeout), timeout)
        except asyncio.TimeoutError:
            return timed_out(timeout)
        except Exception as error:
            return failure_from(error)

    async def _attempt(self, attempt: Attempt, agent: str, timeout: float) -> Outcome:
        outcome = None
        while outcome is None:
            request = _get(attempt.url, self._core.downloader.headers_for(attempt, agent), timeout)
            raw, transport = b"", self._routes.transport_for(attempt.url)
            async with aclosing(await transport.handle_async_request(request)) as response:
                async for chunk in response.stream:
                    if len(raw := raw + chunk) > self._core.config.max_size:
                        break
            outcome = attempt.receive(self._reply(response, raw), time.time())
        return outcome


class _Body(httpx.SyncByteStream, httpx.AsyncByteStream):
    """httpx closes a body at its end too."""

    def __init__(self, stream: Any, end: Callable[[], None]) -> None:
        self._stream, self._end, self.chunks = stream, end, 0

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._stream:
            self.chunks += 1
            yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self.chunks += 1
            yield chunk

    def close(self) -> None:
        self._end()
        self._stream.close()

    async def aclose(self) -> None:
        self._end()
        await self._stream.aclose()


def _get(url: str, headers: dict[str, str], timeout: float) -> httpx.Request:
    extensions = {"timeout": httpx.Timeout(timeout + 0.1).as_dict()}
    return httpx.Request("GET", url, headers=httpx.Headers(headers, "utf-8"), extensions=extensions)
