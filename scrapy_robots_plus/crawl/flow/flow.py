"""A request's way through Scrapy's downloader: it is checked, waits, is sent, and is settled.

Scrapy calls this at five points, and each call is handed on. `Check` and `Send` do their waiting
through `Waits`.

1. `begin`, as the request enters the downloader.
2. `before_middlewares` checks its URL, so that no later middleware sees a forbidden one.
3. `before_slot` comes after the last middleware, when the User-Agent is final, and takes the turn.
4. `before_transfer` comes after the wait in the download slot, and sees that nothing has changed.
5. `end`, however it leaves the downloader.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.http import Response

from ...settings import Config
from ..common.messages import site_to_obey
from ..compat import hooks
from .capacity import Capacity
from .check import Check
from .download import Download, Phase
from .send import Send
from .settle import Settle


class Flow:
    def __init__(
        self, config: Config, capacity: Capacity, check: Check, send: Send, settle: Settle
    ) -> None:
        self._config, self._downloads = config, capacity.downloads
        self._check, self._send = check, send
        self.begin: Callable[[Request], Download] = capacity.begin
        self.end: Callable[[Any, Download], Any] = settle.end
        self.spider_opened: Callable[[type], None] = lambda middleware: None

    def before_middlewares(self, request: Request) -> Awaitable[Request | Response | None]:
        if download := self._downloads.get(request):
            return self._check.run(download)
        return self._begin_late(request, self.before_middlewares)

    def before_slot(self, pass_slot: hooks.Send, request: Request) -> Awaitable[Any]:
        if download := self._downloads.get(request):
            return self._send.take_turn(download, pass_slot)
        return self._begin_late(request, partial(self.before_slot, pass_slot))

    def before_transfer(self, send: hooks.Send, request: Request) -> Awaitable[Any]:
        if (download := self._downloads.get(request)) is None:
            return self._begin_late(request, partial(self.before_transfer, send))
        is_checked = download.phase is Phase.IN_SLOT and download.state is not None
        if is_checked or not site_to_obey(request, self._config):
            return self._send.leave_slot(download, send)
        return self._send.take_turn(download, partial(self.before_transfer, send))

    async def _begin_late(
        self, request: Request, step: Callable[[Request], Awaitable[hooks.T]]
    ) -> hooks.T:
        """A request may set out before the patches are in, as from a pipeline's open_spider."""
        download = self.begin(request)
        try:
            return await step(request)
        finally:
            self.end(None, download)
