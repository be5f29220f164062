"""Makes one attempt at a robots.txt without Scrapy."""

import socket
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Future, TimeoutError
from contextlib import closing, suppress
from functools import partial
from threading import Lock, Thread
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InsecureRequestWarning

from ..politeness.bodies import Reply, bounded_reply
from ..politeness.failures import FetchFailure
from ..politeness.fetching import Attempt, Outcome
from ..politeness.headers import by_name, suits_robots_txt
from ..settings import Config
from ..urls import site_of, without_query

# It requests a URL with those headers, and follows no redirect.
Get = Callable[[str, dict[str, str]], Reply]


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
    """`headers` go only to the site's own origin."""

    def __init__(self, config: Config, headers: Mapping[str, str], verify: bool) -> None:
        self._config, self._verify, self.signer = config, verify, config.new_signer()
        self._headers = {name: headers[name] for name in headers if suits_robots_txt(name)}
        if not verify:
            warnings.simplefilter("ignore", InsecureRequestWarning)

    def fetch(self, attempt: Attempt, agent: str, timeout: float, **route: Any) -> Outcome:
        """Make an attempt with Requests. `route` may have its `proxies`, `verify` and `cert`."""
        adapter = _Adapter()
        with closing(adapter):
            get = partial(self._get, adapter, timeout, route)
            return self.fetch_with(get, attempt, agent, timeout, adapter.cut)

    def fetch_with(
        self, get: Get, attempt: Attempt, agent: str, timeout: float, cut: Callable[[], None]
    ) -> Outcome:
        outcome: Future[Outcome] = Future()
        # On a thread, because nothing can interrupt the look-up of a name.
        run = partial(self._run, get, attempt, agent)
        thread = Thread(target=lambda: outcome.set_result(run()), daemon=True)
        thread.start()
        try:
            return outcome.result(timeout)
        except TimeoutError:
            return timed_out(timeout)
        finally:
            cut()
            thread.join(1)

    def headers_for(self, attempt: Attempt, agent: str) -> dict[str, str]:
        if self._config.terms_of(site_of(attempt.url)).excludes_fetch(attempt.url):
            raise ValueError(f"ROBOTS_PLUS_SITES excludes {without_query(attempt.url)}")
        own = {} if attempt.has_left_the_site else self._headers
        signature = self.signer.headers_for(attempt.url) if self.signer else {}
        usual = {"User-Agent": agent, "Accept-Encoding": "gzip, deflate"}
        return own | usual | attempt.headers | signature

    def _run(self, get: Get, attempt: Attempt, agent: str) -> Outcome:
        outcome = None
        try:
            while outcome is None:
                reply = get(attempt.url, self.headers_for(attempt, agent))
                outcome = attempt.receive(reply, time.time())
        except Exception as error:
            return failure_from(error)
        return outcome

    def _get(
        self, adapter: _Adapter, timeout: float, route: Any, url: str, headers: dict[str, str]
    ) -> Reply:
        in_utf8 = {"User-Agent": headers["User-Agent"].encode()}
        request = requests.Request("GET", url, headers | in_utf8).prepare()
        with requests.Session() as session:
            # Only for its proxies and certificates: a session would read a redirect's whole body.
            options: Any = session.merge_environment_settings(url, {}, True, self._verify, None)
            options |= route
            with adapter.send(request, timeout=timeout + 0.1, **options) as response:
                raw = b""
                for chunk in response.raw.stream(65536, decode_content=False):
                    if len(raw := raw + chunk) > self._config.max_size:
                        break
        received = by_name(response.raw.headers.iteritems())
        return bounded_reply(response.status_code, received, raw, self._config.max_size)


def timed_out(timeout: float) -> FetchFailure:
    return FetchFailure(f"no answer within {timeout:g} s")


def failure_from(error: BaseException) -> FetchFailure:
    # HTTP libraries wrap a plain network error several times.
    while type(error) is not ValueError and (inner := error.__cause__ or error.__context__):
        error = inner
    return FetchFailure.from_error(error, unresolved=isinstance(error, socket.gaierror))
