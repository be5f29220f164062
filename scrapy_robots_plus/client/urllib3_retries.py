"""Has each of urllib3's own retries take a turn, since they all happen within one `send`."""

from collections.abc import Callable
from contextvars import ContextVar
from copy import copy
from functools import cache
from typing import Any

from requests.adapters import HTTPAdapter
from urllib3 import Retry
from urllib3.exceptions import ProxyError, SSLError

from ..core.interfaces import T
from .blocking import Blocking
from .exchange import Exchange

_NO_RETRIES = Retry(0, read=False)  # This is what an adapter has by default.
# A request without an exchange is one of our own, and is not retried.
_sending: ContextVar[tuple[Exchange[Any] | None, Blocking] | None] = ContextVar(
    "sending", default=None
)


def with_retries_in_turns(
    send: Callable[[], T], adapter: Any, exchange: Exchange[Any] | None, runtime: Blocking
) -> T:
    """The adapter's own Retry is replaced by an equal one, which acts as before outside this."""
    is_plain = type(adapter) is HTTPAdapter
    for one in [adapter] if is_plain else [adapter, *getattr(adapter, "__dict__", {}).values()]:
        retries = one.max_retries if isinstance(one, HTTPAdapter) else None
        may_retry = isinstance(retries, Retry) and retries.total != 0
        if may_retry and not isinstance(retries, _InTurns):
            cls: type = type(retries)
            one.max_retries = copy(retries)
            one.max_retries.__class__ = _in_turns(cls)
    token = _sending.set((exchange, runtime))
    try:
        return send()
    finally:
        _sending.reset(token)


@cache
def _in_turns(cls: type) -> type:
    return type(cls.__name__, (_InTurns, cls), {"users_class": cls})


class _InTurns(Retry):
    users_class: type

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (self.users_class,), vars(self)

    def is_retry(self, *arguments: Any, **more: Any) -> bool:
        is_our_own = (sending := _sending.get()) is not None and sending[0] is None
        return not is_our_own and super().is_retry(*arguments, **more)

    def increment(self, *arguments: Any, **outcome: Any) -> Any:
        """urllib3 calls this after each try that has failed, the last one too."""
        if sending := _sending.get():
            exchange, runtime = sending
            response, error = outcome.get("response"), outcome.get("error")
            if exchange is None:
                return _NO_RETRIES.increment(*arguments, **outcome)
            with runtime.lock:
                if response:
                    exchange.answered(response.status, response.headers)
                elif error and not isinstance(error, (ProxyError, SSLError)):
                    exchange.failed(error)
        return super().increment(*arguments, **outcome)

    def sleep(self, response: Any = None) -> None:
        super().sleep(response)
        if (sending := _sending.get()) and sending[0]:
            sending[1].run(sending[0].take_another_turn())
