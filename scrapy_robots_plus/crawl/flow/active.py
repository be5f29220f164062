"""The downloads that are under way. Each patch hands a request on to its `Download`."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.http import Response

from ...core.pacing.state import Host
from ..common.messages import HOP, site_to_obey
from ..compat import hooks
from .download import AskAgain, Dispatch, Download, Phase, Source
from .own_download import OwnDownload

if TYPE_CHECKING:
    from ..components import Components


class Active:
    def __init__(self, parts: "Components") -> None:
        self.downloads: dict[Request, Download] = {}
        self.on_end: Callable[[Download, Any], None] | None = None  # It is also given the result.
        self._parts = parts
        self._scheduled: Request | None = None
        self._dispatch: Dispatch | None = None

    def handed_out(self, request: Request, dispatch: Dispatch) -> None:
        """Our queue gave a request. It counts only in `begin`, since it may yet be dropped."""
        self._scheduled, self._dispatch = request, dispatch

    def scheduler_gave(self, request: Request | None) -> None:
        """A custom scheduler's request may be the one that our queue has just handed out."""
        if request is not self._scheduled:
            self._scheduled, self._dispatch = request, None

    def begin(self, request: Request) -> Download:
        is_scheduled = request is self._scheduled
        if request in self.downloads:  # The same object is being downloaded twice at once.
            request = request.copy()
        if is_scheduled:
            download = Download(self._parts, request, Source.SCHEDULER, self._dispatch)
            self._scheduled = self._dispatch = None
        elif HOP in request.meta:
            download = OwnDownload(self._parts, request, Source.FETCH, None)
            self._parts.capacity.fetches += 1
            hooks.exempt_from_media_limit(hooks.engine_of(self._parts.crawler), request)
        else:
            download = Download(self._parts, request, Source.OUTSIDE, None)
        self.downloads[request] = download
        return download

    def before_middlewares(self, request: Request) -> Awaitable[Request | Response | None]:
        if download := self.downloads.get(request):
            return download.check()
        return self._begin_late(request, self.before_middlewares)

    def in_cache(self, request: Request) -> AbstractContextManager[None]:
        download = self.downloads.get(request)
        return download.behind_an_equal_request() if download else nullcontext()

    def before_slot(self, pass_slot: hooks.Send, request: Request) -> Awaitable[Any]:
        if download := self.downloads.get(request):
            return download.take_turn(pass_slot)
        return self._begin_late(request, partial(self.before_slot, pass_slot))

    def before_transfer(self, send: hooks.Send, request: Request) -> Awaitable[Any]:
        if (download := self.downloads.get(request)) is None:
            return self._begin_late(request, partial(self.before_transfer, send))
        is_checked = download.phase is Phase.IN_SLOT and download.visit is not None
        if is_checked or not site_to_obey(request, self._parts.politeness.config):
            return download.leave_slot(send)
        return download.take_turn(partial(self.before_transfer, send))

    async def _begin_late(
        self, request: Request, step: Callable[[Request], Awaitable[hooks.T]]
    ) -> hooks.T:
        """A request may set out before the patches are in, as from a pipeline's open_spider."""
        download = self.begin(request)
        try:
            return await step(request)
        finally:
            download.end(None)

    def is_from_outside(self, request: Request) -> bool:
        download = self.downloads.get(request)
        return download is None or download.source is not Source.SCHEDULER

    def ask_again_in_slots(self, host: Host) -> None:
        """Send back a host's other requests in slots, which would each be told the same in turn."""
        now = self._parts.wakeups.now()
        for request, fail in self._parts.slots.waiting():
            if (download := self.downloads.get(request)) and (visit := download.visit):
                has_no_turn = visit.origin.host is host and host.turn is not visit
                if has_no_turn and not download.may_still_send(visit, now):
                    fail(AskAgain())
