"""Sends one request for a file of rules without Scrapy, over any library's `Transport`."""

import re
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, TimeoutError
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from threading import Lock, Thread
from typing import Any, Protocol

import requests
from requests.adapters import HTTPAdapter
from requests.utils import get_auth_from_url
from urllib3 import HTTPResponse
from w3lib.http import basic_auth_header

from ..core.rules.bodies import Reply, bounded_reply
from ..core.rules.failures import FetchFailure
from ..core.rules.fetching import Attempt
from ..core.rules.headers import by_name, joined_cookies, may_be_a_login, may_be_copied
from ..features.signing.loading import new_signer
from ..settings import Config
from ..urls import Site, site_of

# Any other header of the client's may be a credential.
_FOR_ANY_SITE = re.compile(r"accept(-.*)?|from|user-agent|cache-control|dnt|sec-.*", re.IGNORECASE)
_OF_ONE_REQUEST = ("Connection", "Signature", "Signature-Input")


Answer = Reply | FetchFailure | None  # An answer is None if the time ran out.


class OwnFault(Exception):
    """The program's own proxy or pool has failed, with this error of its library's."""

    def __init__(self, error: Exception, is_passing: bool = False) -> None:
        self.error, self.is_passing = error, is_passing  # A passing fault is worth another try.


@dataclass
class Timeout:
    """The time that an attempt has left. A wait for a free thread uses none of it."""

    seconds: float

    @contextmanager
    def running(self) -> Iterator[None]:
        began_at = time.monotonic()
        try:
            yield
        finally:
            self.seconds = max(self.seconds - (time.monotonic() - began_at), 0.001)


class Transport(Protocol):
    """The route of one of the program's requests. Its site's files of rules take it too."""

    site: Site
    proxy: str | None

    @property
    def headers(self) -> Mapping[str, str]: ...

    @property
    def trust(self) -> object:
        """Two transports with an equal value accept the same certificates."""

    async def get(self, url: str, headers: dict[str, str], timeout: Timeout) -> Answer:
        """Make one request, and follow no redirect. It raises only OwnFault."""


class _Adapter(HTTPAdapter):
    """An adapter whose connections another thread can cut.

    Requests times each read, so a site that trickles would never time out.
    """

    def __init__(self) -> None:
        super().__init__()
        self._lock, self._is_cut = Lock(), False
        self._sockets: list[socket.socket] = []

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        base = type(pool).ConnectionCls

        def connect(connection: Any) -> socket.socket:
            return self._watch(base._new_conn(connection))

        pool.ConnectionCls = type(base.__name__, (base,), {"_new_conn": connect})
        return pool

    def cut(self) -> None:
        with self._lock:
            self._is_cut = True
            for duplicate in self._sockets:
                with duplicate, suppress(OSError):
                    duplicate.shutdown(socket.SHUT_RDWR)

    def _watch(self, connected: socket.socket) -> socket.socket:
        with self._lock:
            if self._is_cut:
                connected.close()
            else:
                # Keep a duplicate, since TLS detaches the original socket.
                self._sockets.append(connected.dup())
        return connected


class Downloader:
    def __init__(self, config: Config, headers: Mapping[str, str], verify: bool) -> None:
        self._config, self._verify, self.signer = config, verify, new_signer(config)
        self._headers = headers
        self.for_any_site = {
            name: headers[name] for name in filter(_FOR_ANY_SITE.fullmatch, headers)
        }
        self.first_site: Site | None = None  # Only the first site gets all of `headers`.

    async def send(
        self, transport: Transport, attempt: Attempt, agent: str, timeout: Timeout
    ) -> Answer:
        headers = self._headers_for(attempt, agent, transport)
        return await transport.get(attempt.url, headers, timeout)

    def get(self, url: str, headers: dict[str, str], timeout: Timeout) -> Answer:
        """Make a request over a connection of our own."""

        def get() -> Reply:
            with requests.Session() as session:
                # The session only supplies proxies and certificates. Its `send` would read a
                # redirect's body.
                options: Any = session.merge_environment_settings(url, {}, True, self._verify, None)
            response = adapter.send(
                prepared_get(url, headers), timeout=timeout.seconds + 0.1, **options
            )
            return reply_of(response, self._config.max_size)

        with closing(adapter := _Adapter()):
            return within(timeout, get, adapter.cut)

    def _headers_for(self, attempt: Attempt, agent: str, transport: Transport) -> dict[str, str]:
        is_first_site = site_of(attempt.url) == self.first_site
        given = {
            **self.for_any_site,
            **(self._headers if is_first_site else {}),
            **transport.headers,
        }
        own = {
            name.title(): value
            for name, value in ({} if attempt.has_left_the_site else given).items()
            if may_be_copied(name, value, transport.site) and name.title() not in _OF_ONE_REQUEST
            if not (attempt.is_anonymous and may_be_a_login(name))
        }
        attempt.had_login |= any(map(may_be_a_login, own))
        signature = self.signer.headers_for(attempt.url, own) if self.signer else {}
        usual = {"User-Agent": agent, "Accept-Encoding": "gzip, deflate"}
        cookies = joined_cookies(own.get("Cookie", ""), attempt.headers.get("Cookie", ""))
        return own | usual | attempt.headers | ({"Cookie": cookies} if cookies else {}) | signature


def within(timeout: Timeout, get: Callable[[], Reply], cut: Callable[[], None]) -> Answer:
    """Call `get` on a thread, because nothing can interrupt the look-up of a name."""
    answer: Future[Answer] = Future()

    def run() -> None:
        try:
            answer.set_result(get())
        except OwnFault as fault:
            answer.set_exception(fault)
        except Exception as error:
            answer.set_result(failure_from(error))

    (thread := Thread(target=run, daemon=True)).start()
    try:
        with timeout.running():
            return answer.result(timeout.seconds)
    except TimeoutError:
        return None
    finally:
        cut()
        thread.join(1)


def login_in(url: str) -> dict[str, str]:
    login = get_auth_from_url(url) if "@" in url else ("", "")
    return {"Authorization": basic_auth_header(*login, "utf-8").decode()} if any(login) else {}


def prepared_get(url: str, headers: Mapping[str, str]) -> requests.PreparedRequest:
    in_utf8 = {"User-Agent": headers["User-Agent"].encode()}
    return requests.Request("GET", url, {**headers, **in_utf8}).prepare()


def reply_of(
    response: requests.Response, max_size: int, is_cut: Callable[[], bool] = lambda: False
) -> Reply:
    # Another kind of adapter has decoded the body already.
    if not isinstance(response.raw, HTTPResponse):
        received = by_name(response.headers.items()) | {"content-encoding": ""}
        return bounded_reply(response.status_code, received, response.content, max_size)
    raw = bytearray()
    with response:
        for chunk in response.raw.stream(1024, decode_content=False):
            raw += chunk
            if len(raw) > max_size or is_cut():
                break
    received = by_name(response.raw.headers.iteritems())
    return bounded_reply(response.status_code, received, bytes(raw), max_size)


def failure_from(error: BaseException) -> FetchFailure:
    cause = cause_of(error)
    failure = FetchFailure.from_error(cause, unresolved=isinstance(cause, socket.gaierror))
    return failure._replace(is_bad_certificate=is_bad_certificate(error))


def is_bad_certificate(error: BaseException) -> bool:
    return isinstance(cause_of(error), ssl.SSLCertVerificationError)


def cause_of(error: BaseException) -> BaseException:
    """The plain network error, which HTTP libraries wrap several times."""
    while type(error) is not ValueError and (inner := error.__cause__ or error.__context__):
        error = inner
    return error
