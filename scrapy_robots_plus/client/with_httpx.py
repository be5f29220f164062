"""httpx and httpx2, which are alike but share no class. `library` is one of the two modules."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager, suppress
from functools import cache, partial
from threading import Event
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ..core.replies import NOTABLE_RAW_HEADERS
from ..core.rules.bodies import Reply, bounded_reply
from ..core.rules.headers import by_name
from ..robotstxt.paths import path_of
from ..urls import site_of, without_password
from .core import Core
from .decisions import SITE_IS_DOWN, Decision, RobotsRefused
from .download import Answer, OwnFault, Timeout, failure_from, is_bad_certificate, within
from .exchange import BlockingClient, ErrorBody, Exchange

_agents_given: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


class Setup(NamedTuple):
    library: Any
    client: Any  # A RobotsClient for a blocking transport, or else an AsyncRobotsClient.
    http: Any  # The library's own client.


class Protected:
    """A transport whose requests are checked and paced. All else is passed to the original."""

    def __init__(self, transport: Any, setup: Setup) -> None:
        self.transport, self.setup = transport, setup

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("transport"), name)

    def handle_request(self, request: Any) -> Any:
        if request.url.scheme not in ("http", "https"):
            return self.transport.handle_request(request)
        client: BlockingClient = self.setup.client
        core = client.core
        return client.runtime.run(Exchange(core, _BlockingCall(core, self, request)).run())

    async def handle_async_request(self, request: Any) -> Any:
        if request.url.scheme not in ("http", "https"):
            return await self.transport.handle_async_request(request)
        client = self.setup.client
        core = await client.opened()
        return await Exchange(core, _AsyncCall(core, self, request)).run()


def protect(http: Any, client: Any, library: Any) -> None:
    """Patch `_transport_for_url`, which the library calls before each hop."""
    if not hasattr(type(http), "_transport_for_url"):
        raise TypeError(
            f"this release of {library.__name__}, {library.__version__}, cannot be protected. "
            "Install httpx 0.27 to 0.29 or httpx2, or upgrade scrapy-robots-plus"
        )

    # Naming the agent here costs less than renaming it in each request.
    if http.headers.get("User-Agent") in (_own_agent_of(library), _agents_given.get(http, "")):
        http.headers["User-Agent"] = _agents_given[http] = client.user_agent
    cls = type(http)  # The method is looked up for each URL, since a mock may replace it later.
    setup = Setup(library, client, http)
    http._transport_for_url = lambda url: protected(cls._transport_for_url(http, url), setup)


@cache
def _own_agent_of(library: Any) -> str:
    return f"python-{library.__name__}/{library.__version__}"


def protected(transport: Any, setup: Setup) -> Any:
    """The check goes beneath a cache or a layer that retries, where requests really leave."""
    if isinstance(transport, Protected):
        return transport if transport.setup is setup else Protected(transport.transport, setup)
    if hasattr(transport, "robots_client"):  # A PoliteTransport checks by itself.
        return transport
    if name := _name_of_only_inner(transport, setup):
        vars(transport)[name] = protected(vars(transport)[name], setup)
        return transport
    return Protected(transport, setup)


def _name_of_only_inner(transport: Any, setup: Setup) -> str | None:
    """A layer may hold a blocking transport and an async one, of which a client uses only one."""
    library = setup.library
    if isinstance(transport, (library.HTTPTransport, library.AsyncHTTPTransport)):
        return None
    is_async = isinstance(setup.http, library.AsyncClient)
    kind = library.AsyncBaseTransport if is_async else library.BaseTransport

    def is_usable(value: object) -> bool:
        return isinstance(value.transport if isinstance(value, Protected) else value, kind)

    attributes = getattr(transport, "__dict__", {})
    names = [name for name, value in attributes.items() if is_usable(value)]
    groups = (
        one.values() if isinstance(one, dict) else one
        for one in attributes.values()
        if isinstance(one, (dict, list, tuple))
    )
    has_more = any(is_usable(one) for group in groups for one in group)
    return names[0] if len(names) == 1 and not has_more else None


def _unchecked(transport: Any, setup: Setup) -> Any:
    """The transport that reaches the network, so that no cache answers for a robots.txt."""
    while not isinstance(transport, Protected):
        if (name := _name_of_only_inner(transport, setup)) is None:
            return transport
        transport = vars(transport)[name]
    return transport.transport


def _refusal(base: type, decision: Decision) -> RobotsRefused:
    return _refusal_class(base)(decision)


@cache
def _refusal_class(base: type) -> type[RobotsRefused]:
    members = {"__reduce__": lambda error: (_refusal, (base, error.decision))}
    return type("RobotsRefused", (RobotsRefused, base), members)


class _Measured:
    def __init__(self, stream: Any, received: Callable[[int], None]) -> None:
        self._stream, self._received = stream, received

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._stream:
            self._received(len(chunk))
            yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self._received(len(chunk))
            yield chunk

    def close(self) -> None:
        self._stream.close()

    async def aclose(self) -> None:
        await self._stream.aclose()


@cache
def _measured_stream(library: Any) -> type[_Measured]:
    return type("Measured", (_Measured, library.SyncByteStream, library.AsyncByteStream), {})


def _proxy_of(transport: Any) -> str | None:
    url = getattr(getattr(transport, "_pool", None), "_proxy_url", None)
    return f"{url.host}:{url.port}" if url else None


class _Call(ABC):
    _seconds_in_pool = 0.0

    def __init__(self, core: Core, protected: Protected, request: Any) -> None:
        self._core, self._protected, self._transport = core, protected, protected.transport
        self._setup, self._library = protected.setup, protected.setup.library
        self.request, self.url, self.method = request, str(request.url), request.method
        if (site := site_of(self.url)) is None:
            problem = f"no valid HTTP site in {without_password(self.url)!r}"
            raise self._library.UnsupportedProtocol(problem)
        self.site, self.proxy = site, _proxy_of(self._transport)
        if target := request.extensions.get("target"):  # The site gets this in place of the path.
            self.url = site.origin + path_of(os.fsdecode(target))
        self.agent: str = request.headers.get("User-Agent", "")
        if self.agent in ("", _own_agent_of(self._library)):
            self.agent = request.headers["User-Agent"] = self._setup.client.user_agent

    @property
    def trust(self) -> object:
        return self._transport

    @property
    def is_stream(self) -> bool:
        return not isinstance(self.request.stream, self._library.ByteStream)

    @property
    def headers(self) -> Mapping[str, str]:
        headers: Mapping[str, str] = self.request.headers
        return headers

    def error_for(self, refused: RobotsRefused) -> RobotsRefused:
        library, decision = self._library, refused.decision
        kind = library.ConnectError if decision.reason in SITE_IS_DOWN else library.RequestError
        error = _refusal(kind, decision)
        vars(error)["_request"] = self.request
        return error

    def is_sites_failure(self, error: Exception) -> bool:
        library = self._library
        kinds = (library.TimeoutException, library.NetworkError, library.RemoteProtocolError)
        is_not_its_own = is_bad_certificate(error) or self._is_own_fault(error, self._transport)
        return isinstance(error, kinds) and not is_not_its_own

    def _is_own_fault(self, error: Exception, transport: Any) -> bool:
        library = self._library
        has_no_connection = isinstance(error, (library.ConnectError, library.ConnectTimeout))
        is_the_proxys = has_no_connection and _proxy_of(transport) is not None
        return is_the_proxys or isinstance(error, (library.PoolTimeout, library.ProxyError))

    def has_notable_header(self, response: Any) -> bool:
        return not NOTABLE_RAW_HEADERS.isdisjoint(map(bytes.lower, dict(response.headers.raw)))

    def cookies_of(self, response: Any) -> Any:
        return response.cookies.jar

    def measure(self, response: Any, received: Callable[[int], None]) -> None:
        if isinstance(response.stream, self._library.ByteStream):  # The body has been read already.
            received(sum(map(len, response.stream)))
        else:
            response.stream = _measured_stream(self._library)(response.stream, received)

    def _keep(self, response: Any, body: ErrorBody) -> None:
        response.stream, response.request = self._library.ByteStream(bytes(body)), self.request
        # The library's client may never see this response, so give it the cookies.
        self._setup.http.cookies.extract_cookies(response)

    def preload(self, response: Any) -> None:
        """A transport is not told whether its caller wants a stream."""
        return

    @abstractmethod
    async def get(self, url: str, headers: dict[str, str], timeout: Timeout) -> Answer: ...

    def _is_block_page(self, response: Any, raw: bytes, test: Callable[[object], bool]) -> bool:
        """The test gets a copy, so that the program still finds the body unread."""
        response.stream = stream = self._library.ByteStream(raw)
        copy = self._library.Response(
            response.status_code, headers=response.headers, stream=stream, request=self.request
        )
        copy.read()
        if is_block_page := test(copy):
            response.status_code = 503
        return is_block_page

    def _to_send(self, more_headers: Mapping[str, str], exchange: Exchange[Any]) -> Any:
        """Any change is made to a copy of the request, since a redirect would inherit it."""
        given = self.request
        # Another transport may have sent or read something by the time that a check fails.
        is_traced = exchange.may_wait_in_a_pool and self._has_the_librarys_transport
        if not (more_headers or is_traced):
            return given
        request = object.__new__(type(given))  # `copy` would leave out the body.
        vars(request).update(vars(given))
        if more_headers:
            request.headers = given.headers.copy()
            request.headers.update(more_headers)
        if is_traced:
            request.extensions = {**given.extensions, "trace": partial(self._trace, exchange)}
        return request

    @property
    def _has_the_librarys_transport(self) -> bool:
        if isinstance(transport := self._transport, self._library.HTTPTransport):
            return type(transport).handle_request is self._library.HTTPTransport.handle_request
        handle = getattr(type(transport), "handle_async_request", None)
        return handle is self._library.AsyncHTTPTransport.handle_async_request

    def _trace(self, exchange: Exchange[Any], event: str, details: object) -> Any:
        """httpcore calls this at each step of a transfer."""
        if event.endswith("send_request_headers.started"):
            exchange.check_before_writing()
        own = self.request.extensions.get("trace")
        return own and own(event, details)

    def _get(self, url: str, headers: Mapping[str, str], timeout: float) -> Any:
        library = self._library
        of_page = self.request.extensions if site_of(url) == self.site else {}
        extensions = {name: of_page[name] for name in of_page if name == "sni_hostname"}
        extensions["timeout"] = library.Timeout(timeout + 0.1, pool=timeout / 2).as_dict()
        return library.Request(
            "GET", url, headers=library.Headers(headers, "utf-8"), extensions=extensions
        )

    @contextmanager
    def _route_to(self, url: str) -> Iterator[Any]:
        setup, transport = self._setup, self._transport
        if site_of(url) != self.site:
            transport = _unchecked(setup.http._transport_for_url(setup.library.URL(url)), setup)
        try:
            yield transport
        except Exception as error:
            if self._is_own_fault(error, transport):
                raise OwnFault(error, self._waits_on_for_the_pool(error)) from None
            raise

    def _waits_on_for_the_pool(self, error: Exception) -> bool:
        """A fetch of rules waits for a free connection as long as its page would."""
        self._seconds_in_pool += self._core.config.fetch_timeout / 2
        seconds = self.request.extensions.get("timeout", {}).get("pool")
        has_time_left = seconds is None or self._seconds_in_pool < seconds
        return isinstance(error, self._library.PoolTimeout) and has_time_left

    def _with_digest(self, request: Any, response: Any) -> Any:
        """The answer to a Digest challenge, which unlike other logins is not in the headers."""
        auth = self._setup.http.auth
        may_answer = (
            isinstance(auth, self._library.DigestAuth) and site_of(str(request.url)) == self.site
        )
        if not (may_answer and response.status_code == 401):
            return None
        flow = auth.auth_flow(request)
        response.request = next(flow)
        with suppress(StopIteration):  # The site asks for another kind of login.
            return flow.send(response)
        return None

    def _reply(self, response: Any, raw: bytes) -> Reply:
        headers = by_name(response.headers.multi_items())
        return bounded_reply(response.status_code, headers, raw, self._core.config.max_size)


class _BlockingCall(_Call):
    async def send(self, more_headers: Mapping[str, str], exchange: Exchange[Any]) -> Any:
        request = self._to_send(more_headers, exchange)
        return self._setup.client.runtime.unlocked(self._transport.handle_request, request)

    async def is_block_page(self, response: Any, test: Callable[[object], bool]) -> bool:
        def is_block_page() -> bool:
            with closing(response.stream) as stream:
                return self._is_block_page(response, b"".join(stream), test)

        return await self._core.runtime.blocking(is_block_page)

    async def read(self, response: Any, body: ErrorBody) -> None:
        def read() -> None:
            with closing(response.stream) as stream:
                all(map(body.takes_more_after, stream))

        await self._core.runtime.blocking(read)
        self._keep(response, body)

    async def get(self, url: str, headers: dict[str, str], timeout: Timeout) -> Answer:
        def get() -> Reply:
            raw, request = b"", self._get(url, headers, timeout.seconds)
            with self._route_to(url) as transport:
                response = transport.handle_request(request)
                if again := self._with_digest(request, response):
                    response.close()
                    response = transport.handle_request(again)
            with closing(response):
                for chunk in response.stream:
                    if len(raw := raw + chunk) > self._core.config.max_size or is_cut.is_set():
                        break
            return self._reply(response, raw)

        is_cut = Event()
        return await self._core.runtime.blocking(partial(within, timeout, get, is_cut.set))


class _AsyncCall(_Call):
    async def send(self, more_headers: Mapping[str, str], exchange: Exchange[Any]) -> Any:
        request = self._to_send(more_headers, exchange)
        return await self._transport.handle_async_request(request)

    async def _trace(self, exchange: Exchange[Any], event: str, details: object) -> None:
        if own := super()._trace(exchange, event, details):
            await own

    async def is_block_page(self, response: Any, test: Callable[[object], bool]) -> bool:
        async with aclosing(response.stream) as stream:
            raw = b"".join([chunk async for chunk in stream])
        return self._is_block_page(response, raw, test)

    async def read(self, response: Any, body: ErrorBody) -> None:
        async with aclosing(response.stream) as stream:
            async for chunk in stream:
                if not body.takes_more_after(chunk):
                    break
        self._keep(response, body)

    async def get(self, url: str, headers: dict[str, str], timeout: Timeout) -> Answer:
        try:
            request = self._get(url, headers, timeout.seconds)
            with timeout.running():
                return await asyncio.wait_for(self._send_own(request), timeout.seconds)
        except asyncio.TimeoutError:
            return None
        except OwnFault:
            raise
        except Exception as error:
            return failure_from(error)

    async def _send_own(self, request: Any) -> Reply:
        raw = b""
        with self._route_to(str(request.url)) as transport:
            response = await transport.handle_async_request(request)
            if again := self._with_digest(request, response):
                await response.aclose()
                response = await transport.handle_async_request(again)
        async with aclosing(response):
            async for chunk in response.stream:
                if len(raw := raw + chunk) > self._core.config.max_size:
                    break
        return self._reply(response, raw)
