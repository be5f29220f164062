"""Watches the page of each rendered request, through scrapy-playwright's page callback."""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.misc import load_object

from ...core.request import RequestState
from ...crawl.common.messages import Agents, request_states
from ...crawl.common.wakeups import Closing
from ...crawl.compat import hooks, seams
from ...crawl.flow.send import AskAgain
from ...urls import site_of
from ..purposes.directives import HEADERS
from ..signing import Signs
from .chromium import Chromium
from .permits import Answered, Permit, Permits
from .render import Asked, Render, signed

CALLBACK, PAGE = "playwright_page_init_callback", "playwright_page"
ANY_URL = re.compile("")
# No request from WebSocketStream or speculation rules can be stopped, and pages work without them.
WITHOUT_UNSEEN_REQUESTS = """
delete window.WebSocketStream;
new MutationObserver(() => {
    for (const script of [...document.scripts]) {
        if (script.type.trim().toLowerCase() == "speculationrules") script.remove();
    }
}).observe(document, {childList: true, subtree: true});
"""


class Guard:
    def __init__(self, crawler: Crawler, permits: Permits, signer: Signs | None) -> None:
        self._signer = signer
        self._crawler, self._permits, self._agents = crawler, permits, Agents.of(crawler)
        self._renders: dict[Any, Render] = {}  # The keys are Playwright's pages.
        self._browsers: WeakKeyDictionary[Any, asyncio.Future[Chromium]] = WeakKeyDictionary()
        self._contexts: WeakKeyDictionary[Any, asyncio.Future[None]] = WeakKeyDictionary()
        self._latest: Render | None = None
        crawler.signals.connect(self._close_page_of_retry, signals.request_scheduled)

    async def transfer(
        self, send: hooks.Send, request: Request, state: RequestState | None
    ) -> Response:
        if state:
            state.shares_turn()
            self._permits.without_page.add(state)
        self._loop = asyncio.get_running_loop()
        render = Render(request, self._agents.final(request), state, self._loop.create_future())
        own_callback = request.meta.get(CALLBACK)
        request.meta[CALLBACK] = partial(self._page_opened, render, own_callback)
        download = asyncio.ensure_future(send(request))
        try:
            await asyncio.wait([download, render.ending], return_when=asyncio.FIRST_COMPLETED)
            if render.ending.done():
                # Cancel and do not fail the download, so that scrapy-playwright logs no traceback.
                download.cancel()
                await asyncio.gather(download, return_exceptions=True)
                await self._close_unless_needed(render)
                return render.ending.result()
            # Chromium raises an error for a failure with no body, and so may a page method.
            if render.failure and download.exception():
                return render.failure
            if "playwright" in download.result().flags and render.page is None:
                problem = f"scrapy-playwright did not call its {CALLBACK}"
                seams.stop(self._crawler, seams.HookError(self._crawler, problem))
            if render.page and has_devtools(render.page.context):
                _accept_address(request, download.result().url)
            return _with_robots_headers(download.result(), render)
        finally:
            self._permits.without_page.discard(state)
            download.cancel()
            render.ending.cancel()
            del request.meta[CALLBACK]  # JOBDIR could not pickle the callback.
            request.meta.update({CALLBACK: own_callback} if own_callback else {})

    async def _page_opened(
        self, render: Render, callback: Any, page: Any, request: Request
    ) -> None:
        is_new = page not in self._renders
        render.page, render.has_navigated, self._renders[page] = page, False, render
        render.opened_its_page = request.meta.get(PAGE) is not page
        self._permits.without_page.discard(render.state)
        self._latest = self._latest if render.is_exempt else render
        self._page_loop = asyncio.get_running_loop()
        try:
            await asyncio.gather(self._watch_requests(render), self._watch_sockets(page, is_new))
        except Exception as error:  # scrapy-playwright would go on with the page unwatched.
            if not page.is_closed():
                self._loop.call_soon_threadsafe(render.end, error)
                await page.close()
            return
        try:
            if callback:
                await load_object(callback)(page, request)
        finally:
            page.once("domcontentloaded", lambda _: setattr(render, "has_loaded", True))

    async def _watch_requests(self, render: Render) -> None:
        page, browser = render.page, render.page.context.browser
        if has_devtools(page.context):
            if browser not in self._browsers:
                self._browsers[browser] = asyncio.ensure_future(self._connect(browser))
            await (await asyncio.shield(self._browsers[browser])).watch(render)
        else:
            await page.route("**", partial(self._routed, page))

    async def _connect(self, browser: Any) -> Chromium:
        await (chromium := Chromium(self._ask, self._signer)).connect(browser)
        return chromium

    async def _watch_sockets(self, page: Any, is_new: bool) -> None:
        if page.context not in self._contexts:
            self._contexts[page.context] = asyncio.ensure_future(self._watch_pop_ups(page.context))
        await asyncio.shield(self._contexts[page.context])
        if is_new:
            page.on("close", self._page_closed)
            page.on("crash", self._page_closed)
            await page.route_web_socket(ANY_URL, partial(self._socket_opened, page))

    async def _watch_pop_ups(self, context: Any) -> None:
        await context.add_init_script(WITHOUT_UNSEEN_REQUESTS)
        await context.route_web_socket(ANY_URL, partial(self._socket_opened, None))
        if not has_devtools(context):
            await context.route("**", partial(self._routed, None))

    async def _routed(self, page: Any, route: Any) -> None:
        request, kind = route.request, "subresource"
        if request.is_navigation_request() and page is None:
            kind = "pop-up"
        elif request.is_navigation_request() and not request.frame.parent_frame:
            kind = "navigation"
        render = self._renders.get(page, self._latest)
        permit = (
            await self._ask(render, Asked(request.url, kind, request.method)) if render else True
        )
        headers = signed(self._signer, request.url, request.headers)
        with suppress(Exception):  # The page has closed.
            await (route.fallback(headers=headers) if permit else route.abort("blockedbyclient"))
        if callable(permit):
            asyncio.ensure_future(request.response()).add_done_callback(partial(_then, permit))

    async def _socket_opened(self, page: Any, socket: Any) -> None:
        render = self._renders.get(page, self._latest)
        if not render or await self._ask(render, Asked("http" + socket.url.removeprefix("ws"))):
            socket.connect_to_server()
        else:
            with suppress(Exception):
                await socket.close(code=1008, reason="Forbidden by robots.txt")

    async def _ask(self, render: Render, asked: Asked) -> Permit:
        if asyncio.get_running_loop() is self._loop:
            permit = await self._permits.ask(render, asked)
        else:  # On Windows, Playwright has a thread of its own.
            asking = asyncio.run_coroutine_threadsafe(self._permits.ask(render, asked), self._loop)
            permit = await asyncio.wrap_future(asking)
        if not permit and asked.kind == "navigation":
            await asyncio.sleep(0.01)  # This lets the download be cancelled before it can fail.
        return partial(_call_in, self._loop, permit) if callable(permit) else permit

    def _page_closed(self, page: Any) -> None:
        if render := self._renders.pop(page, None):
            self._loop.call_soon_threadsafe(self._permits.page_closed, render)

    async def _close_unless_needed(self, render: Render) -> None:
        """Close the page of a download that has ended early, unless the spider expects it."""
        error, meta = render.ending.exception(), render.request.meta
        has_failed = error is not None or render.ending.result() is render.failure
        if isinstance(error, (AskAgain, Closing)):
            meta.pop(PAGE, None)  # The request is sent later, and JOBDIR could not pickle a page.
        elif has_failed and meta.get("playwright_include_page"):
            return
        await self._close(render.page)

    def _close_page_of_retry(self, request: Request) -> None:
        """Close the page of a retry whose host is suspended, so that other sites can open one."""
        render = self._renders.get(request.meta.get(PAGE))
        if not (render and render.opened_its_page and render.state):
            return
        is_a_retry = "retry_times" in request.meta and request.url == render.request.url
        if is_a_retry and render.state.suspension(time.monotonic()):
            hooks.spawn(self._close(request.meta.pop(PAGE)))

    async def _close(self, page: Any) -> None:
        with suppress(Exception):
            await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(page.close(), self._page_loop)
            )


def _call_in(loop: asyncio.AbstractEventLoop, call: Answered, *arguments: Any) -> None:
    loop.call_soon_threadsafe(call, *arguments)


def _then(answered: Answered, done: "asyncio.Future[Any]") -> None:
    if response := not (done.cancelled() or done.exception()) and done.result():
        answered(response.status, list(response.headers.items()))
    else:
        answered(0, [])


def _accept_address(request: Request, url: str) -> None:
    """Each navigation was checked, so any other address is one that a script has only written."""
    state, url = request_states.get(request), url.partition("#")[0]
    if state and state.url != url and state.origin.site == site_of(url):
        request_states[request] = replace(state, url=url)


def _with_robots_headers(response: Response, render: Render) -> Response:
    """scrapy-playwright gives the last page's body with the first page's headers."""
    headers = render.headers.get(response.url.partition("#")[0])
    if headers:
        for name in HEADERS:
            response.headers.pop(name, None)
    # If the URL is unknown, the latest answer is only likely to be the page's, so both count.
    for name, value in headers or next(reversed(render.headers.values()), ()):
        if name.lower() in HEADERS and value.encode() not in response.headers.getlist(name):
            response.headers.appendlist(name, value)
    return response


def has_devtools(context: Any) -> bool:
    return bool(context.browser and context.browser.browser_type.name == "chromium")
