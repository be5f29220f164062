"""Makes one attempt at a robots.txt without Scrapy."""

import socket
import time
from concurrent.futures import Future, TimeoutError
from threading import Thread
from typing import Any

import requests

from .config import Config
from .policy import Attempt, Copy, Failure, Outcome, Reply
from .policy.bodies import bounded_reply
from .urls import Site


def download(site: Site, earlier: Copy | None, user_agent: str, config: Config) -> Outcome:
    outcome: Future[Outcome] = Future()
    attempt = Attempt(site, earlier)
    # On a thread, because requests times each read, and a site may trickle for ever.
    Thread(
        target=lambda: outcome.set_result(_run(attempt, user_agent, config)), daemon=True
    ).start()
    try:
        return outcome.result(config.fetch_timeout)
    except TimeoutError:
        return Failure(f"no answer within {config.fetch_timeout:g} s")


def _run(attempt: Attempt, user_agent: str, config: Config) -> Outcome:
    outcome = None
    try:
        while outcome is None:
            outcome = attempt.receive(_get(attempt, user_agent, config), time.time())
    except Exception as error:
        cause: BaseException = error
        # Requests wraps a plain network error several times.
        while type(cause) is not ValueError and (inner := cause.__cause__ or cause.__context__):
            cause = inner
        return Failure.from_error(cause, unresolved=isinstance(cause, socket.gaierror))
    return outcome


def _get(attempt: Attempt, user_agent: str, config: Config) -> Reply:
    headers = {"User-Agent": user_agent.encode(), **attempt.headers}
    request = requests.Request("GET", attempt.url, headers).prepare()
    with requests.Session() as session:
        # The session lends its proxies and certificates. It would read a redirect's whole body.
        options: Any = session.merge_environment_settings(attempt.url, {}, True, None, None)
        adapter = session.get_adapter(attempt.url)
        with adapter.send(request, timeout=config.fetch_timeout + 1, **options) as response:
            raw = b""
            for chunk in response.raw.stream(65536, decode_content=False):
                if len(raw := raw + chunk) > config.max_size:
                    break
    received = {name.lower(): value for name, value in response.headers.items()}
    return bounded_reply(response.status_code, received, raw, config.max_size)
