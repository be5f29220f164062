"""The third step: a request takes its host's turn, passes Scrapy's download slot, and is sent."""

from collections.abc import Awaitable
from functools import partial

from scrapy import Request
from scrapy.exceptions import StopDownload
from scrapy.http import Headers, Response

from ...core.health.attempts import Retry
from ...core.host import Host
from ...core.pacing.answers import SEND, TAKE_TURN, Wait
from ...core.request import RequestState
from ...core.sharing import Sharing
from ..common.wakeups import Closing
from ..compat import hooks
from ..fetch.requests import hop_of
from .download import Download, Phase, Source
from .handlers import Handlers
from .outcomes import Outcomes
from .wait import Waits


class AskAgain(Exception):
    """A request in Scrapy's slot may not be sent after all. Only an error gets it out of there."""


class Send:
    def __init__(
        self, sharing: Sharing, waits: Waits, handlers: Handlers, outcomes: Outcomes
    ) -> None:
        self._sharing, self._now = sharing, waits.now
        self._waits, self._handlers, self._outcomes = waits, handlers, outcomes
        self._states, self._capacity = waits.states, waits.capacity
        self._slots, self._wakeups = waits.capacity.slots, waits.capacity.wakeups

    def take_turn(self, download: Download, pass_slot: hooks.Send) -> Awaitable[Response | Request]:
        """Wait for the host's turn, and then go through Scrapy's slot to `leave_slot`."""
        request = download.request
        if download.source is Source.FETCH:
            self._handlers.fetcher.note_admitted(request)
            pass_slot = partial(self._pass_when_server_has_room, pass_slot)
        if download.free_tries:
            download.hide_free_tries(request)
        if own_delay := hooks.own_delay_left(request):
            self._capacity.release_queue(download)  # The site's other requests go meanwhile.
        has_other_slot = request.meta.get("download_slot", download.slot) != download.slot
        if has_other_slot and None not in (download.slot, hooks.chosen_slot(request.meta)):
            self._slots.moved(download)  # A proxy rotator gives requests a slot for each proxy.
        if (state := self._states.final(download)) is None:
            download.phase = Phase.IN_SLOT
            return pass_slot(request)
        download.phase = Phase.TAKING_TURN
        return self._wait_and_pass(download, state, pass_slot, own_delay)

    def leave_slot(self, download: Download, send: hooks.Send) -> Awaitable[Response]:
        request, state = download.request, download.state
        if state is None:
            self._states.refuse_if_excluded(download, request.url)
            if download.source is Source.FETCH:
                self._states.put_off_if_too_early(request)
                return self._handlers.send(send, request, None)
            download.phase = Phase.SENT
            return self._transfer_unchecked(request, send)
        if download.waiting:
            self._capacity.wait_ended(download)
        if not self._may_still_send(state):
            if hooks.SLOT_SLEEPS_AFTER_ERRORS or self._slots.has_a_delay(request):
                self._ask_again_in_slots(state.origin.host)
            raise AskAgain
        if state.origin.budget and state.must_be_counted:
            return self._count_and_leave(download, state, send)
        download.phase = Phase.SENT
        return self._transfer(download, state, send)

    def note_headers(self, headers: Headers, request: Request) -> None:
        """The body may never arrive, and Scrapy's error would then not have the headers."""
        if b"Retry-After" in headers and (download := self._capacity.downloads.get(request)):
            download.retry_after_headers = headers

    async def _wait_and_pass(
        self, download: Download, state: RequestState, pass_slot: hooks.Send, own_delay: float
    ) -> Response | Request:
        try:
            if own_delay:
                await self._waits.for_own_delay(download, state, own_delay)
            if own_delay or state.decide(self._now()) is not SEND:
                await self._waits.for_turn(download, state)
            while True:
                download.phase = Phase.IN_SLOT
                self._capacity.enters_slot(download, state)
                try:
                    response = await pass_slot(download.request)
                    break
                except AskAgain:
                    download.phase = Phase.TAKING_TURN
                    self._sharing.end(state)  # This gives the turn back.
                finally:
                    self._capacity.in_slots -= 1
                    if download.failed:
                        await self._prepare_retry(download, state)
                # Let Scrapy clear up after that pass, or it would end the next transfer by mistake.
                await self._wakeups.sleep(0)
                await self._waits.for_turn(download, state)
        except Closing:
            return self._waits.send_back(download, state)
        if download.phase is Phase.IN_SLOT:
            self._stop_unguarded(state)
        return response

    async def _count_and_leave(
        self, download: Download, state: RequestState, send: hooks.Send
    ) -> Response:
        """A budget counts a request only now, since one that waits in its slot may never go."""
        if isinstance(refusal := await state.count(self._now()), Wait):
            await self._waits.sleep(download, state, refusal)
            raise AskAgain  # Others have waited too, so the slot must space them anew.
        if refusal:
            raise self._states.deny(download, state, refusal)
        return await self.leave_slot(download, send)  # A pause may have begun meanwhile.

    async def _transfer(
        self, download: Download, state: RequestState, send: hooks.Send
    ) -> Response:
        request, outcomes = download.request, self._outcomes
        download.started(state, self._now(), request.meta.get("proxy"))
        try:
            response = await self._handlers.send(send, request, state)
        except hooks.NETWORK_ERRORS as error:
            outcomes.failed(download, state, error)
            raise
        except StopDownload as stop:
            outcomes.stopped(state, getattr(stop, "response", None))
            raise
        else:
            # A browser that has navigated on has reported this request already.
            if state.in_flight:
                response = outcomes.responded(download, state, response)
            return response
        finally:
            outcomes.ended(state)

    async def _transfer_unchecked(self, request: Request, send: hooks.Send) -> Response:
        started_at, status = self._now(), None
        try:
            response = await self._handlers.send(send, request, None)
            status = response.status
            return response
        finally:
            self._outcomes.ended_unchecked(request, started_at, status)

    async def _prepare_retry(self, download: Download, state: RequestState) -> None:
        """Settle a held 403 and mark a free try, before any middleware sees the failure."""
        if download.failed and download.failed.retry is Retry.AFTER_CHECK:
            try:
                await self._waits.for_check(download, state)
            except Closing:
                self._outcomes.check_cut_short(download)
            else:
                self._outcomes.checked(download, state)
        if download.failed:
            self._outcomes.retries.prepare(download.request, download.failed)

    def _may_still_send(self, state: RequestState) -> bool:
        host, rules, delay = state.origin.host, state.rules, state.delay
        if (answer := state.decide(self._now())) is not TAKE_TURN:
            return answer is SEND
        if host.gate.turn is not state and host.must_leave_turn_to_probe(state):
            return False  # The host began to fail while the request waited in its slot.
        return state.rules is rules and self._sharing.has_turn_for(state, delay)

    def _ask_again_in_slots(self, host: Host) -> None:
        """Send a host's other requests back from their slots now, and not one for each delay."""
        for request, fail in self._slots.waiting():
            if (download := self._capacity.downloads.get(request)) and (state := download.state):
                has_no_turn = state.origin.host is host and host.gate.turn is not state
                if has_no_turn and not self._may_still_send(state):
                    fail(AskAgain())

    async def _pass_when_server_has_room(self, pass_slot: hooks.Send, request: Request) -> Response:
        hop = hop_of(request)
        async with self._handlers.fetcher.servers.room_for(request):
            response = await pass_slot(request)
        if hop.seconds is None:
            self._stop_unguarded(None)
            raise Closing
        return response

    def _stop_unguarded(self, state: RequestState | None) -> None:
        """A request has reached its site without passing `leave_slot`."""
        if state and state.delay:
            self._sharing.space(state.origin, state.delay)
        if not self._wakeups.closing:
            self._wakeups.close()
            self._handlers.stop("a download went past handlers.download_request_async")
