"""Makes one attempt at a robots.txt without Scrapy."""

import socket
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Future, TimeoutError
from contextlib import suppress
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
                self._sockets.append(connected.dup())  # TLS takes the original's place
        return connected


class Downloader:
    """`headers` go only to the site's own origin."""

    def __init__(self, config: Config, headers: Mapping[str, str], verify: bool) -> None:
        self._config, self._verify = config, verify
        self._headers = {name: headers[name] for name in headers if suits_robots_txt(name)}
        if not verify:
            warnings.simplefilter("ignore", InsecureRequestWarning)

    def fetch(self, attempt: Attempt, agent: str, timeout: float) -> Outcome:
        outcome: Future[Outcome] = Future()
        adapter = _Adapter()
        get = partial(self._get, attempt, adapter, agent, timeout)
        # On a thread, because nothing can interrupt the look-up of a name.
        thread = Thread(target=lambda: outcome.set_result(_run(attempt, get)), daemon=True)
        thread.start()
        try:
            attempt.log_doubts(outcome.result(timeout), self._config.disallow_statuses)
            return outcome.result()
        except TimeoutError:
            return FetchFailure(f"no answer within {timeout:g} s")
        finally:
            adapter.cut()
            thread.join(1)
            adapter.close()

    def _get(self, attempt: Attempt, adapter: _Adapter, agent: str, timeout: float) -> Reply:
        own = {} if attempt.has_left_the_site else self._headers
        headers = {**own, "User-Agent": agent.encode(), "Accept-Encoding": "gzip, deflate"}
        request = requests.Request("GET", attempt.url, headers | attempt.headers).prepare()
        with requests.Session() as session:
            # Only for its proxies and certificates: a session would read a redirect's whole body.
            options: Any = session.merge_environment_settings(
                attempt.url, {}, True, self._verify, None
            )
            with adapter.send(request, timeout=timeout + 0.1, **options) as response:
                raw = b""
                for chunk in response.raw.stream(65536, decode_content=False):
                    if len(raw := raw + chunk) > self._config.max_size:
                        break
        received = by_name(response.raw.headers.iteritems())
        return bounded_reply(response.status_code, received, raw, self._config.max_size)


def _run(attempt: Attempt, get: Callable[[], Reply]) -> Outcome:
    outcome = None
    try:
        while outcome is None:
            outcome = attempt.receive(get(), time.time())
    except Exception as error:
        cause: BaseException = error
        # Requests wraps a plain network error several times.
        while type(cause) is not ValueError and (inner := cause.__cause__ or cause.__context__):
            cause = inner
        return FetchFailure.from_error(cause, unresolved=isinstance(cause, socket.gaierror))
    return outcome
