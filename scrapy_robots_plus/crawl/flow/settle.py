"""The last step: a request leaves the downloader, answered, failed, denied or cancelled."""

from typing import Any

from scrapy import Request
from twisted.python.failure import Failure

from ...core.rules.failures import ErrorSnapshot
from ..common.history import store_history
from ..common.messages import COUNTED, PAUSED_PATHS
from ..reports.denials import RobotsDenied, denial_class_for
from .download import Download, Phase
from .other_clients import OtherClients
from .retries import Retries
from .stopping import Stopping
from .wait import Waits


class Settle:
    def __init__(
        self, waits: Waits, others: OtherClients, retries: Retries, stopping: Stopping
    ) -> None:
        self._waits, self._others, self._retries = waits, others, retries
        self._stopping, self._capacity = stopping, waits.capacity

    def end(self, result: Any, download: Download) -> Any:
        """Returns what Scrapy's engine gets in place of the result."""
        try:
            if download.phase is Phase.IN_MIDDLEWARES:
                self._others.ended_in_middlewares(download, result)
            if isinstance(result, Request):
                download.hide_free_tries(result)
            if download.state and not download.state.has_started:
                self._waits.states.end(download)
            if download.media:
                self._stopping.scraping.download_ended(download)
            if self._capacity.wakeups.closing and self._stopping.has_dropped(result):
                result = self._stopping.take_back(download, result)
            elif download.failed:
                result = self._retries.finish(download.request, download.failed, result)
            if isinstance(result, Request) and result.url == download.request.url:
                self._hand_on(download, result)
            error = download.network_error
            return _with_network_error(result, error) if error else result
        finally:
            self._capacity.left(download, result)

    def _hand_on(self, download: Download, retry: Request) -> None:
        """Give a retry what its queue, and its next attempt, must know."""
        state = download.sent or download.state
        was_counted = download.is_counted or (state and state.counted_at is not None)
        redirects = download.request.meta.get("redirect_times")
        if was_counted and retry.meta.get("redirect_times") == redirects:  # A redirect counts anew.
            retry.meta[COUNTED] = True
        if state is None:
            return
        if download.failed and download.dispatch and (paths := self._waits.paused_paths(state)):
            retry.meta[PAUSED_PATHS] = paths
        if state.history:
            store_history(state.history, retry, self._capacity.wakeups)


def _with_network_error(result: Any, network_error: ErrorSnapshot) -> Any:
    """The class is added only after the middlewares, since they would retry such an error."""
    if not (isinstance(result, Failure) and isinstance(result.value, RobotsDenied)):
        return result
    denied = denial_class_for(network_error.kind)(*result.value.args)
    denied.__dict__ = network_error.attributes | vars(denied)
    return Failure(denied)  # type: ignore[no-untyped-call]
