"""Has each of urllib3's own retries take a turn, since they all happen within one `send`."""

from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import Any

from requests import PreparedRequest
from requests.adapters import HTTPAdapter
from urllib3 import Retry
from urllib3.exceptions import ProxyError, SSLError

from ..core.rules.headers import by_name
from .blocking import Blocking
from .exchange import Exchange

_NO_RETRIES = Retry(0, read=False)  # This is what an adapter has by default.


@dataclass(slots=True)
class Sending:
    """A request that has been checked. One without an exchange is our own, and is not retried."""

    request: PreparedRequest
    exchange: Exchange[Any] | None
    runtime: Blocking


sending: ContextVar[Sending | None] = ContextVar("sending", default=None)


def have_retries_take_turns(adapter: Any) -> None:
    """The adapter's Retry is replaced by an equal one, which differs only during `sending`."""
    is_plain = type(adapter) is HTTPAdapter
    for one in [adapter] if is_plain else [adapter, *getattr(adapter, "__dict__", {}).values()]:
        retries = one.max_retries if isinstance(one, HTTPAdapter) else None
        may_retry = isinstance(retries, Retry) and retries.total != 0
        if may_retry and not isinstance(retries, _InTurns):
            cls: type = type(retries)
            one.max_retries = copy(retries)
            one.max_retries.__class__ = _in_turns(cls)


@cache
def _in_turns(cls: type) -> type:
    return type(cls.__name__, (_InTurns, cls), {"users_class": cls})


class _InTurns(Retry):
    users_class: type

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (self.users_class,), vars(self)

    def is_retry(self, *arguments: Any, **more: Any) -> bool:
        is_our_own = (current := sending.get()) is not None and current.exchange is None
        return not is_our_own and super().is_retry(*arguments, **more)

    def increment(self, *arguments: Any, **outcome: Any) -> Any:
        """urllib3 calls this after each try that has failed, the last one too."""
        if current := sending.get():
            response, error = outcome.get("response"), outcome.get("error")
            if (exchange := current.exchange) is None:
                return _NO_RETRIES.increment(*arguments, **outcome)
            with current.runtime.lock:
                if response:
                    exchange.answered(response.status, by_name(response.headers.items()))
                elif error and not isinstance(error, (ProxyError, SSLError)):
                    exchange.failed(error)
        return super().increment(*arguments, **outcome)

    def sleep(self, response: Any = None) -> None:
        super().sleep(response)
        if (current := sending.get()) and current.exchange:
            current.runtime.run(current.exchange.take_another_turn())
            # The last signature may have expired during the wait.
            current.request.headers.update(current.exchange.signature())
