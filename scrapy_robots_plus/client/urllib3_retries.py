"""Has each of urllib3's own retries take a turn, since they all happen within one `send`."""

from copy import copy
from functools import cache
from typing import Any

from urllib3 import Retry
from urllib3.exceptions import ProxyError, SSLError

from .blocking import Blocking
from .exchange import Exchange

NO_RETRIES = Retry(0, read=False)  # This is what an adapter has by default.


def retries_in_turns(retries: Retry, exchange: Exchange[Any], runtime: Blocking) -> Retry:
    cls: type = type(retries)
    in_turns = copy(retries)
    in_turns.__class__ = _in_turns(cls)
    vars(in_turns).update(exchange=exchange, runtime=runtime)
    return in_turns


@cache
def _in_turns(cls: type) -> type:
    return type(cls.__name__, (_InTurns, cls), {})


class _InTurns(Retry):
    exchange: Exchange[Any]
    runtime: Blocking

    def new(self, **changes: Any) -> Any:
        following = super().new(**changes)
        following.exchange, following.runtime = self.exchange, self.runtime
        return following

    def increment(self, *arguments: Any, **outcome: Any) -> Any:
        """urllib3 calls this after each try that has failed, the last one too."""
        response, error = outcome.get("response"), outcome.get("error")
        with self.runtime.lock:
            if response:
                self.exchange.answered(response.status, response.headers)
            elif error and not isinstance(error, (ProxyError, SSLError)):
                self.exchange.failed(error)
        return super().increment(*arguments, **outcome)

    def sleep(self, response: Any = None) -> None:
        super().sleep(response)
        self.runtime.run(self.exchange.take_another_turn())
