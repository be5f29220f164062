"""The adapter for Requests."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NoReturn
from weakref import ref

import requests
from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from requests.utils import default_user_agent, select_proxy

from ..politeness.fetching import Attempt, Outcome
from ..urls import without_password
from . import RobotsClient
from .core import Progress
from .exchange import ErrorBody, exchange

_DEFAULT_AGENT = default_user_agent()
_ROUTE = {"verify", "cert", "proxies"}


class PoliteAdapter(HTTPAdapter):
    """Checks and paces each request, and raises RobotsRefused for one that may not be sent."""

    __attrs__ = [*HTTPAdapter.__attrs__, "client"]

    def __init__(self, client: RobotsClient, pool_connections: int = 10) -> None:
        super().__init__(pool_connections)
        self.client = client

    def send(self, request: PreparedRequest, *arguments: Any, **options: Any) -> Response:
        options.update(
            zip(("stream", "timeout", "verify", "cert", "proxies"), arguments, strict=False)
        )
        if request.headers.get("User-Agent", _DEFAULT_AGENT) == _DEFAULT_AGENT:
            request.headers["User-Agent"] = self.client.user_agent
        call = _Call(self, request, options)
        return self.client.runtime.run(exchange(self.client.core, call))


class _Call:
    network_errors: tuple[type[Exception], ...] = (
        requests.ConnectionError,
        requests.Timeout,
        requests.exceptions.ChunkedEncodingError,
    )

    def __init__(self, adapter: PoliteAdapter, request: PreparedRequest, options: Any) -> None:
        self._adapter, self._request, self._options = adapter, request, options
        self._client, body, proxies = adapter.client, request.body or b"", options.get("proxies")
        self.url, self.method = request.url or "", request.method or "GET"
        self.agent = self.header("User-Agent") or ""
        body = body.encode(errors="replace") if isinstance(body, str) else body
        self.body: bytes | None = body if isinstance(body, bytes) else None
        self.proxy = select_proxy(self.url, proxies) if proxies else None

    def header(self, name: str) -> str | None:
        value: str | bytes | None = self._request.headers.get(name)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def refuse_url(self) -> NoReturn:
        raise requests.exceptions.InvalidURL(f"no valid site in {without_password(self.url)!r}")

    async def send(self, more_headers: Mapping[str, str]) -> Response:
        request = self._request.copy() if more_headers else self._request
        if more_headers:
            request.headers.update(more_headers)
        send = partial(HTTPAdapter.send, self._adapter, request, **self._options)
        response = self._client.runtime.unlocked(send)
        response.request = self._request  # Digest authentication sends that one again.
        return response

    async def preload(self, response: Response) -> None:
        if response.status_code < 300 and not self._options.get("stream"):
            self._client.runtime.unlocked(lambda: response.content)

    def describe(self, response: Response) -> tuple[int, Mapping[str, str]]:
        return response.status_code, response.headers

    async def is_block_page(self, response: Response, test: Callable[[object], bool]) -> bool:
        if is_block_page := self._client.runtime.unlocked(partial(test, response)):
            response.status_code = 503
        return is_block_page

    async def read(self, response: Response) -> None:
        def read() -> None:
            with response:
                all(map(body.takes_more_after, response.iter_content(256)))

        body = ErrorBody()
        self._client.runtime.unlocked(read)
        vars(response).update(_content=bytes(body), _content_consumed=True)

    def follow(self, response: Response, end: Callable[[], None]) -> Progress:
        body, chunks = ref(response.raw), 0

        def stream(*arguments: Any, **options: Any) -> Iterator[bytes]:
            nonlocal chunks  # `tell` does not count a chunked body.
            raw: Any = body()
            for chunk in type(raw).stream(raw, *arguments, **options):
                chunks += 1
                yield chunk

        def release_conn() -> None:
            if raw := body():
                type(raw).release_conn(raw)
            end()

        # urllib3 calls this at the end of a body, and Requests when a response is closed.
        vars(response.raw).update(release_conn=release_conn, stream=stream)
        return lambda: chunks + raw.tell() if (raw := body()) else None

    async def download(self, attempt: Attempt, agent: str, timeout: float) -> Outcome:
        route = {name: self._options[name] for name in self._options.keys() & _ROUTE}
        fetch = partial(self._client.core.downloader.fetch, attempt, agent, timeout, **route)
        return self._client.runtime.unlocked(fetch)
