"""Makes one attempt at a robots.txt without Scrapy."""

import re
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, TimeoutError
from contextlib import closing, suppress
from functools import partial
from threading import Lock, Thread
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from requests.utils import get_auth_from_url
from urllib3 import HTTPResponse
from w3lib.http import basic_auth_header

from ..core.rules.bodies import Reply, bounded_reply
from ..core.rules.failures import FetchFailure
from ..core.rules.fetching import Attempt, Outcome
from ..core.rules.headers import by_name, suits_robots_txt
from ..features.signing.loading import new_signer
from ..settings import Config
from ..urls import Site, site_of, without_query

# It requests a URL with those headers, and follows no redirect.
Get = Callable[[str, dict[str, str]], Reply]

# Any other header of the client's may be a credential.
_FOR_ANY_SITE = re.compile(r"accept(-.*)?|from|user-agent|cache-control|dnt|sec-.*", re.IGNORECASE)
_OF_ONE_REQUEST = ("Connection", "Signature", "Signature-Input")


class OwnFault(Exception):
    """The program's own proxy or pool has failed, with this error of its library's."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class _Adapter(HTTPAdapter):
    """Another thread can cut its connections. Requests times each read, and a site may trickle."""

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
                self._sockets.append(connected.dup())  # TLS takes the original's place.
        return connected


class Downloader:
    def __init__(self, config: Config, headers: Mapping[str, str], verify: bool) -> None:
        self._config, self._verify, self.signer = config, verify, new_signer(config)
        self._headers = headers
        self.for_any_site = {
            name: headers[name] for name in filter(_FOR_ANY_SITE.fullmatch, headers)
        }
        self.first_site: Site | None = None  # Only this one gets all of `headers`.

    def fetch(
        self, attempt: Attempt, agent: str, timeout: float, login: Mapping[str, str]
    ) -> Outcome:
        """Make an attempt with connections of our own."""
        with closing(adapter := _Adapter()):
            get = partial(self._get, adapter, timeout)
            return self.fetch_with(get, attempt, agent, login, timeout, adapter.cut)

    def fetch_with(
        self,
        get: Get,
        attempt: Attempt,
        agent: str,
        of_page: Mapping[str, str],
        timeout: float,
        cut: Callable[[], None],
    ) -> Outcome:
        outcome: Future[Outcome] = Future()
        # On a thread, because nothing can interrupt the look-up of a name.
        arguments = get, attempt, agent, of_page, outcome
        thread = Thread(target=self._run, args=arguments, daemon=True)
        thread.start()
        try:
            return outcome.result(timeout)
        except TimeoutError:
            return timed_out(timeout)
        finally:
            cut()
            thread.join(1)

    def headers_for(
        self, attempt: Attempt, agent: str, of_page: Mapping[str, str]
    ) -> dict[str, str]:
        if self._config.terms_of(site_of(attempt.url)).excludes_fetch(attempt.url):
            raise ValueError(f"ROBOTS_PLUS_SITES excludes {without_query(attempt.url)}")
        is_first_site = site_of(attempt.url) == self.first_site
        given = {**self.for_any_site, **(self._headers if is_first_site else {}), **of_page}
        own = {
            name.title(): value
            for name, value in ({} if attempt.has_left_the_site else given).items()
            if suits_robots_txt(name) and name.title() not in _OF_ONE_REQUEST
        }
        signature = self.signer.headers_for(attempt.url, own) if self.signer else {}
        usual = {"User-Agent": agent, "Accept-Encoding": "gzip, deflate"}
        cookies = "; ".join(filter(None, (own.get("Cookie"), attempt.headers.get("Cookie"))))
        return own | usual | attempt.headers | ({"Cookie": cookies} if cookies else {}) | signature

    def _run(
        self,
        get: Get,
        attempt: Attempt,
        agent: str,
        of_page: Mapping[str, str],
        done: Future[Outcome],
    ) -> None:
        outcome = None
        try:
            while outcome is None:
                reply = get(attempt.url, self.headers_for(attempt, agent, of_page))
                outcome = attempt.receive(reply, time.time())
            done.set_result(outcome)
        except OwnFault as fault:
            done.set_exception(fault)
        except Exception as error:
            done.set_result(failure_from(error))

    def _get(self, adapter: _Adapter, timeout: float, url: str, headers: dict[str, str]) -> Reply:
        with requests.Session() as session:
            # Only for its proxies and certificates: a session would read a redirect's whole body.
            options: Any = session.merge_environment_settings(url, {}, True, self._verify, None)
        response = adapter.send(prepared_get(url, headers), timeout=timeout + 0.1, **options)
        return reply_of(response, self._config.max_size)


def login_in(url: str) -> dict[str, str]:
    login = get_auth_from_url(url) if "@" in url else ("", "")
    return {"Authorization": basic_auth_header(*login, "utf-8").decode()} if any(login) else {}


def prepared_get(url: str, headers: Mapping[str, str]) -> requests.PreparedRequest:
    in_utf8 = {"User-Agent": headers["User-Agent"].encode()}
    return requests.Request("GET", url, {**headers, **in_utf8}).prepare()


def reply_of(
    response: requests.Response, max_size: int, is_cut: Callable[[], bool] = lambda: False
) -> Reply:
    if not isinstance(response.raw, HTTPResponse):  # Another kind of adapter has decoded it.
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


def timed_out(timeout: float) -> FetchFailure:
    return FetchFailure(f"no answer within {timeout:g} s")


def failure_from(error: BaseException) -> FetchFailure:
    error = cause_of(error)
    failure = FetchFailure.from_error(error, unresolved=isinstance(error, socket.gaierror))
    return failure._replace(is_bad_certificate=isinstance(error, ssl.SSLCertVerificationError))


def cause_of(error: BaseException) -> BaseException:
    """HTTP libraries wrap a plain network error several times."""
    while type(error) is not ValueError and (inner := error.__cause__ or error.__context__):
        error = inner
    return error
