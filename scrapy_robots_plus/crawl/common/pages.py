"""The page that is being scraped. The tasks that a callback or a pipeline starts take it along."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import Any
from weakref import ref

from scrapy.crawler import Crawler

from ...core.interfaces import T
from ..compat import hooks, patches

# The reference is weak, since timers and connections copy the context and would keep the page.
_page: ContextVar[ref[Any] | None] = ContextVar("page", default=None)


def current_page() -> object:
    """A response, an errback's failure, or None."""
    page = _page.get()
    return page() if page else None


@contextmanager
def as_current(page: object) -> Iterator[None]:
    token = _page.set(None if page is None else ref(page))
    try:
        yield
    finally:
        _page.reset(token)


def call_for(page: object, function: Callable[..., T], *arguments: Any) -> T:
    """Call a function in a context of its own, in which this page is the current one."""
    context = copy_context()
    context.run(_page.set, ref(page))
    return context.run(function, *arguments)


@hooks.once_per_crawl
def follow_items(crawler: Crawler) -> None:
    """From now on, an item's page is the current one in the pipelines and the feeds."""
    patches.around_item(hooks.engine_of(crawler), _process_item)


def follow_callbacks(crawler: Crawler) -> None:
    """From now on, a callback's page stays the current one between the things that it yields."""
    patches.around_output(hooks.engine_of(crawler), _handle_output)


def _handle_output(handle: Callable[..., Any], outputs: Any, request: object, page: object) -> Any:
    is_async = isinstance(outputs, AsyncIterator)
    return handle(_outputs_of(page, outputs) if is_async else outputs, request, page)


async def _outputs_of(page: object, outputs: AsyncIterator[Any]) -> AsyncIterator[Any]:
    with suppress(StopAsyncIteration):
        while True:
            with as_current(page):
                output = await anext(outputs)
            yield output


async def _process_item(
    process: Callable[..., Awaitable[None]], item: Any, *, response: object
) -> None:
    with as_current(response):
        await process(item, response=response)
