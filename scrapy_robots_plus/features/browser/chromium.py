"""Stops every request in a Chromium, through a DevTools session with the browser itself.

Playwright's routes miss redirect hops, pop-ups and service workers. This sees them all, but has to
work out which page each is for.
"""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin
from weakref import WeakValueDictionary

from ...urls import site_of
from ..signing import Signs
from .permits import Answered, Permit
from .render import Asked, Render, signed

MAX_OPENERS = 10

_QUOTED = re.compile(r'"([^"]*)"')


class Chromium:
    def __init__(
        self, ask: Callable[[Render, Asked], Awaitable[Permit]], signer: Signs | None
    ) -> None:
        self._ask, self._signer = ask, signer
        self._session: Any = None
        # The key is a page's target, which is also its main frame.
        self._pages: dict[str, Render] = {}
        self._frames: WeakValueDictionary[str, Render] = WeakValueDictionary()
        self._targets: dict[Any, str] = {}
        self._pop_ups: set[str] = set()
        self._contexts: set[str | None] = set()
        self._answering: dict[str, Answered] = {}
        self._speculation_rules: set[str] = set()
        self._latest: Render | None = None

    async def connect(self, browser: Any) -> None:
        self._session = await browser.new_browser_cdp_session()
        self._session.on("Fetch.requestPaused", self._paused)
        await self._session.send("Fetch.enable")

    async def watch(self, render: Render) -> None:
        page = render.page
        if page not in self._targets:
            session = await page.context.new_cdp_session(page)
            target = (await session.send("Target.getTargetInfo"))["targetInfo"]
            self._targets[page] = target["targetId"]
            self._contexts.add(target.get("browserContextId"))
            session.on("Page.frameAttached", lambda event: self._attached(page, event["frameId"]))
            page.on("request", lambda request: self._requested(page, request.url))
            page.on("close", lambda page: self._pages.pop(self._targets.pop(page)))
            await session.send("Page.enable")
        self._pages[self._targets[page]] = render
        self._latest = self._latest if render.is_exempt else render

    def _render_on(self, page: Any) -> Render | None:
        return self._pages.get(self._targets.get(page, ""))

    def _attached(self, page: Any, frame: str) -> None:
        if render := self._render_on(page):
            self._frames[frame] = render

    def _requested(self, page: Any, url: str) -> None:
        if render := self._render_on(page):
            render.urls.add(url)

    async def _paused(self, event: dict[str, Any]) -> None:
        reply, method = {"requestId": event["requestId"]}, "Fetch.failRequest"
        try:
            if "responseStatusCode" in event or "responseErrorReason" in event:
                self._answered(event)
                method = "Fetch.continueRequest"
            elif permit := await self._permit(event):
                method = "Fetch.continueRequest"
                if callable(permit):
                    self._answering[event["requestId"]] = permit
                reply["interceptResponse"] = event.get("resourceType") == "Document"
                if headers := await self._signed_headers(event):
                    reply["headers"] = [{"name": name, "value": headers[name]} for name in headers]
        finally:
            if method == "Fetch.failRequest":
                reply["errorReason"] = "BlockedByClient"
            with suppress(Exception):  # The page or the browser has closed.
                await self._session.send(method, reply)

    async def _signed_headers(self, event: dict[str, Any]) -> dict[str, str] | None:
        request = event["request"]
        is_ours = self._signer and await self._render_of(event.get("frameId", ""), request)
        return signed(self._signer, request["url"], request["headers"]) if is_ours else None

    def _answered(self, event: dict[str, Any]) -> None:
        headers = [(header["name"], header["value"]) for header in event.get("responseHeaders", ())]
        for name, value in headers:
            if name.lower() == "speculation-rules":
                urls = (urljoin(event["request"]["url"], one) for one in _QUOTED.findall(value))
                self._speculation_rules.update(urls)
        if answered := self._answering.pop(event["requestId"], None):
            answered(event.get("responseStatusCode", 0), headers)

    async def _permit(self, event: dict[str, Any]) -> Permit:
        frame, request = event.get("frameId", ""), event["request"]
        if (render := await self._render_of(frame, request)) is None:
            return True
        if request["url"] in self._speculation_rules and not render.is_exempt:
            return False  # What speculation rules prefetch would go past this session unchecked.
        kind, is_document = "subresource", event.get("resourceType") == "Document"
        if is_document and frame in self._pages:
            kind = "navigation"
        elif is_document and frame in self._pop_ups:
            kind = "pop-up"
        asked = Asked(request["url"], kind, request["method"], "redirectedRequestId" in event)
        return await self._ask(render, asked)

    async def _render_of(self, frame: str, request: dict[str, Any]) -> Render | None:
        """The render that a frame belongs to, or None if its page is another program's."""
        owner = frame
        for _ in range(MAX_OPENERS):
            if render := self._pages.get(owner) or self._frames.get(owner):
                if owner != frame:
                    self._frames[frame] = render
                return render
            try:
                info = await self._session.send("Target.getTargetInfo", {"targetId": owner})
            except Exception:  # The frame is not a target of its own.
                break
            target = info["targetInfo"]
            if target.get("browserContextId") not in self._contexts:
                return None
            if target["type"] == "page":
                self._pop_ups.add(owner)
            if not (owner := target.get("openerId") or target.get("parentFrameId") or ""):
                break
        return self._likeliest(request)

    def _likeliest(self, request: dict[str, Any]) -> Render | None:
        """Guess the render of a worker's or a foreign frame's request. In doubt it is checked."""
        renders, referrer = self._pages.values(), site_of(request["headers"].get("Referer", ""))
        likely = [render for render in renders if request["url"] in render.urls] or [
            render for render in renders if site_of(render.request.url) == referrer
        ]
        return min(likely, key=lambda render: render.is_exempt, default=self._latest)
