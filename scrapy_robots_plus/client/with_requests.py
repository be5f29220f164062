"""Requests: the adapter, and the wrapper that `protect` puts around a session's own adapters."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from http.cookiejar import CookieJar
from threading import Event
from types import SimpleNamespace
from typing import Any

import requests
from requests import PreparedRequest, Response
from requests.adapters import BaseAdapter, HTTPAdapter
from requests.auth import HTTPDigestAuth
from requests.cookies import extract_cookies_to_jar
from requests.exceptions import ChunkedEncodingError, InvalidURL, ProxyError, SSLError
from requests.hooks import dispatch_hook
from requests.structures import CaseInsensitiveDict
from requests.utils import default_user_agent, get_environ_proxies, select_proxy

from ..core.replies import NOTABLE_HEADERS
from ..core.rules.bodies import Reply
from ..urls import site_of, without_password
from .decisions import SITE_IS_DOWN, CertificateRefused, RobotsRefused
from .download import Answer, OwnFault, Timeout, prepared_get, reply_of, within
from .exchange import BlockingClient, ErrorBody, Exchange
from .urllib3_retries import Sending, have_retries_take_turns, sending

_DEFAULT_AGENT = default_user_agent()
_OPTIONS = ("stream", "timeout", "verify", "cert", "proxies")
_HISHEL = "hishel.requests", "CacheAdapter"
_CACHE_CONTROL = "cachecontrol", "CacheControlAdapter"
_NETWORK_ERRORS = (requests.ConnectionError, requests.Timeout, ChunkedEncodingError)


class _Refused(RobotsRefused, requests.RequestException):
    request: PreparedRequest | None = None
    response = None


class _Unreachable(_Refused, requests.ConnectionError):
    pass


class _Untrusted(_Unreachable, SSLError):
    pass


class PoliteAdapter(HTTPAdapter):
    """Checks and paces each request, and raises RobotsRefused for one that may not be sent."""

    __attrs__ = [*HTTPAdapter.__attrs__, "client"]
    _robots_session: requests.Session | None = None  # Only `protect` knows an adapter's session.

    def __init__(self, client: BlockingClient, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.client = client

    def send(self, request: PreparedRequest, *arguments: Any, **options: Any) -> Response:
        protected = _Protected(self, self.client, self._robots_session)
        return protected.send(request, *arguments, **options)


def protect(session: requests.Session, client: BlockingClient) -> None:
    """Patch `get_adapter`, which the session calls before each hop. A copy or pickle keeps it."""
    own = vars(session).get("get_adapter")
    original = own.original if isinstance(own, _GetAdapter) else own
    kept = [*type(session).__attrs__, "get_adapter", "__attrs__"]
    vars(session).update(get_adapter=_GetAdapter(original, client, session), __attrs__=kept)


class _GetAdapter:
    def __init__(
        self,
        original: Callable[[str], BaseAdapter] | None,
        client: BlockingClient,
        session: requests.Session,
    ) -> None:
        self.original, self._client, self._session = original, client, session

    def __call__(self, url: str) -> Any:
        session, original = self._session, self.original
        adapter = original(url) if original else type(session).get_adapter(session, url)
        # The program has mounted an adapter that `get_adapter` gave it.
        if isinstance(adapter, _Protected):
            adapter = adapter.adapter
        if not url.lower().startswith(("http:", "https:")) or isinstance(adapter, PoliteAdapter):
            return adapter
        if type(adapter) is not HTTPAdapter and _may_check_beneath(adapter, self._client):
            cls: type = type(adapter)
            view: Any = object.__new__(_over_polite_adapter(cls, self._client))
            view.__dict__, view._robots_session = adapter.__dict__, session
            return view
        return _Protected(adapter, self._client, session)


class _Protected:
    """An adapter whose `send` is checked and paced. All else is passed to the original."""

    adapter: Any
    client: BlockingClient
    session: requests.Session | None
    own_send: Callable[..., Response]

    def __init__(
        self, adapter: Any, client: BlockingClient, session: requests.Session | None
    ) -> None:
        is_ours = isinstance(adapter, PoliteAdapter)
        send = partial(HTTPAdapter.send, adapter) if is_ours else adapter.send
        vars(self).update(adapter=adapter, client=client, session=session, own_send=send)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("adapter"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.adapter, name, value)

    def send(self, request: PreparedRequest, *arguments: Any, **options: Any) -> Response:
        if arguments:
            options.update(zip(_OPTIONS, arguments, strict=False))
        # The program has wrapped this `send` in its own, so the request was checked already.
        if (current := sending.get()) and current.request is request:
            return self.own_send(request, **options)
        exchange = Exchange(self.client.core, _Call(self, request, options))
        return self.client.runtime.run(exchange.run())

    def send_unchecked(
        self, request: PreparedRequest, options: Any, exchange: Exchange[Any] | None = None
    ) -> Response:
        have_retries_take_turns(self.adapter)
        token = sending.set(Sending(request, exchange, self.client.runtime))
        try:
            return self.own_send(request, **options)
        finally:
            sending.reset(token)


def _may_check_beneath(adapter: BaseAdapter, client: BlockingClient) -> bool:
    """A cache's pages need no turn, if it is known to send all else through `super().send`."""
    # CacheControl would store a block page before the user's test has seen it.
    caches = [_HISHEL] if client.config.is_refusal else [_HISHEL, _CACHE_CONTROL]
    classes = (getattr(sys.modules.get(module), name, None) for module, name in caches)
    is_known = any(cls and getattr(type(adapter), "send", None) is cls.send for cls in classes)
    return is_known and vars(adapter).keys().isdisjoint({"send", "client"})


@lru_cache(maxsize=8)
def _over_polite_adapter(cls: type, client: BlockingClient) -> type:
    members = {"client": client, "__slots__": ("_robots_session",)}
    return type(cls.__name__, (cls, PoliteAdapter), members)


class _Call:
    def __init__(self, protected: _Protected, request: PreparedRequest, options: Any) -> None:
        self._protected, self.request, self._options = protected, request, options
        self._runtime = protected.client.runtime
        self.url, self.method = request.url or "", request.method or "GET"
        if (site := site_of(self.url)) is None:
            raise InvalidURL(f"no valid site in {without_password(self.url)!r}")
        self.site, self.agent = site, _text(request.headers.get("User-Agent", _DEFAULT_AGENT))
        if self.agent == _DEFAULT_AGENT:
            self.agent = request.headers["User-Agent"] = protected.client.user_agent
        proxies = options.get("proxies")
        self.proxy = select_proxy(self.url, proxies) if proxies else None

    @property
    def trust(self) -> object:
        return self._protected.adapter, self._options.get("verify")

    @property
    def is_stream(self) -> bool:
        return not isinstance(self.request.body or b"", (bytes, str))

    @property
    def headers(self) -> Mapping[str, str]:
        return CaseInsensitiveDict({name: _text(one) for name, one in self.request.headers.items()})

    def error_for(self, refused: RobotsRefused) -> RobotsRefused:
        if_down = _Untrusted if isinstance(refused, CertificateRefused) else _Unreachable
        kind = if_down if refused.decision.reason in SITE_IS_DOWN else _Refused
        error = kind(refused.decision)
        error.request = self.request
        return error

    def is_sites_failure(self, error: Exception) -> bool:
        is_not_its_own = isinstance(error, (ProxyError, SSLError, RobotsRefused))
        return isinstance(error, _NETWORK_ERRORS) and not is_not_its_own

    async def send(self, more_headers: Mapping[str, str], exchange: Exchange[Any]) -> Response:
        request = self.request
        if more_headers:
            request = request.copy()
            request.headers.update(more_headers)
        send = self._protected.send_unchecked
        try:
            response = self._runtime.unlocked(send, request, self._options, exchange)
        except RobotsRefused as refused:  # One of urllib3's retries was refused.
            raise self.error_for(refused) from None
        # Digest authentication resends `response.request` through `response.connection`.
        response.request = self.request
        response.connection = self._protected  # type: ignore[assignment]
        return response

    def preload(self, response: Response) -> None:
        may_be_read_raw = self._options.get("stream") or self.request.hooks["response"]
        if response.status_code < 300 and not may_be_read_raw:
            self._runtime.unlocked(getattr, response, "content")

    def measure(self, response: Response, received: Callable[[int], None]) -> None:
        def iter_content(*arguments: Any, **options: Any) -> Iterator[Any]:
            del vars(response)["iter_content"]  # A body that is read again has been counted.
            for chunk in response.iter_content(*arguments, **options):
                received(len(chunk))
                yield chunk

        if isinstance(content := vars(response).get("_content"), bytes):
            received(len(content))
        else:
            vars(response)["iter_content"] = iter_content

    def cookies_of(self, response: Response) -> CookieJar:
        return response.cookies

    def has_notable_header(self, response: Response) -> bool:
        return not NOTABLE_HEADERS.isdisjoint(map(str.lower, response.headers))

    async def is_block_page(self, response: Response, test: Callable[[object], bool]) -> bool:
        if is_block_page := self._runtime.unlocked(test, response):
            response.status_code = 503
        return is_block_page

    async def read(self, response: Response, body: ErrorBody) -> None:
        def read() -> None:
            with response:
                all(map(body.takes_more_after, response.iter_content(256)))

        # The session may never see this response, so give it the cookies.
        if session := self._protected.session:
            extract_cookies_to_jar(session.cookies, self.request, response.raw)
        if response.raw is None:
            return
        self._runtime.unlocked(read)
        vars(response).update(_content=bytes(body), _content_consumed=True)

    async def get(self, url: str, headers: dict[str, str], timeout: Timeout) -> Answer:
        get = partial(self._get, url, headers, timeout.seconds, is_cut := Event())
        return self._runtime.unlocked(within, timeout, get, is_cut.set)

    def _get(self, url: str, headers: dict[str, str], timeout: float, is_cut: Event) -> Reply:
        request, route = prepared_get(url, headers), self._protected
        session = route.session
        options = self._options | {"stream": True, "timeout": timeout + 0.1}
        if site_of(url) != self.site:
            options["proxies"] = self._proxies_for(url)
            other = session.get_adapter(url) if session else route
            route = (
                other if isinstance(other, _Protected) else _Protected(other, route.client, session)
            )
        elif digest := self._digest():
            request.prepare_auth(HTTPDigestAuth(digest.username, digest.password))
        try:
            response = route.send_unchecked(request, options)
            resender = SimpleNamespace(send=lambda again, **how: route.send_unchecked(again, how))
            vars(response)["connection"] = resender
            response = dispatch_hook("response", request.hooks, response, **options)
        except OSError as error:
            # Requests raises a bare OSError if a certificate's file is missing.
            if isinstance(error, ProxyError) or (type(error) is OSError and error.errno is None):
                raise OwnFault(error) from None
            raise
        return reply_of(response, self._protected.client.config.max_size, is_cut.is_set)

    def _digest(self) -> HTTPDigestAuth | None:
        """The page's Digest login, which is not in the headers until the site has asked for it."""
        owners = (getattr(hook, "__self__", None) for hook in self.request.hooks["response"])
        return next((one for one in owners if isinstance(one, HTTPDigestAuth)), None)

    def _proxies_for(self, url: str) -> dict[str, str]:
        """The proxies for a redirect to another site.

        The page's proxies include those that the environment gives for the page's own host.
        """
        of_page, session = self._options.get("proxies") or {}, self._protected.session
        for_page = get_environ_proxies(self.url).items()
        trusts_env = session.trust_env if session else for_page <= of_page.items()
        if not trusts_env:
            return of_page
        chosen = dict(of_page.items() - for_page)
        return {**(session.proxies if session else {}), **get_environ_proxies(url), **chosen}


def _text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
