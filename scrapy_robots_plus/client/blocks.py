"""The `turn` blocks that the running thread or task is inside, whichever client they belong to."""

from contextvars import ContextVar

from ..core.host import Host
from ..core.request import RequestState

# A lookup's task inherits this from the caller that starts it.
_entered: ContextVar[tuple[RequestState, ...]] = ContextVar("turns", default=())


def enter_block(state: RequestState) -> None:
    _entered.set((*_open_blocks(), state))


def is_in_block_for(host: Host) -> bool:
    return any(state.origin.host.name == host.name for state in _open_blocks())


def _open_blocks() -> list[RequestState]:
    return [state for state in _entered.get() if state.in_flight]
