"""Makes one attempt at a robots.txt without Scrapy."""

import socket
import time
from concurrent.futures import Future, TimeoutError
from contextlib import suppress
from threading import Lock, Thread
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from ..politeness.fetching import Attempt, FetchedFile, FetchFailure, Outcome, Reply, bounded_reply
from ..settings import Config
from ..urls import Site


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


def download(site: Site, earlier: FetchedFile | None, user_agent: str, config: Config) -> Outcome:
    outcome: Future[Outcome] = Future()
    arguments = Attempt(site, earlier), (adapter := _Adapter()), user_agent, config
    # On a thread, because nothing can interrupt the look-up of a name.
    thread = Thread(target=lambda: outcome.set_result(_run(*arguments)), daemon=True)
    thread.start()
    try:
        return outcome.result(config.fetch_timeout)
    except TimeoutError:
        return FetchFailure(f"no answer within {config.fetch_timeout:g} s")
    finally:
        adapter.cut()
        thread.join(1)
        adapter.close()


def _run(attempt: Attempt, adapter: _Adapter, user_agent: str, config: Config) -> Outcome:
    outcome = None
    try:
        while outcome is None:
            outcome = attempt.receive(_get(attempt, adapter, user_agent, config), time.time())
    except Exception as error:
        cause: BaseException = error
        # Requests wraps a plain network error several times.
        while type(cause) is not ValueError and (inner := cause.__cause__ or cause.__context__):
            cause = inner
        return FetchFailure.from_error(cause, unresolved=isinstance(cause, socket.gaierror))
    return outcome


def _get(attempt: Attempt, adapter: _Adapter, user_agent: str, config: Config) -> Reply:
    headers = {"User-Agent": user_agent.encode(), **attempt.headers}
    request = requests.Request("GET", attempt.url, headers).prepare()
    with requests.Session() as session:
        # Only for its proxies and certificates: a session would read a redirect's whole body.
        options: Any = session.merge_environment_settings(attempt.url, {}, True, None, None)
        with adapter.send(request, timeout=config.fetch_timeout + 0.1, **options) as response:
            raw = b""
            for chunk in response.raw.stream(65536, decode_content=False):
                if len(raw := raw + chunk) > config.max_size:
                    break
    received = {name.lower(): value for name, value in response.headers.items()}
    return bounded_reply(response.status_code, received, raw, config.max_size)
