"""The page that is being scraped. The tasks that a callback or a pipeline starts take it along."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import ref

from scrapy.crawler import Crawler

from ..compat import hooks, patches

# So do timers and open connections, which must not keep the page in memory.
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


@hooks.once_per_crawl
def follow_items(crawler: Crawler) -> None:
    """From now on, an item's page is the current one in the pipelines and the feeds."""
    patches.around_item(hooks.engine_of(crawler), _process_item)


async def _process_item(
    process: Callable[..., Awaitable[None]], item: Any, *, response: object
) -> None:
    with as_current(response):
        await process(item, response=response)
