"""The page that is being scraped. The tasks that a callback or a pipeline starts take it along."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from twisted.internet.defer import Deferred

current_page: ContextVar[object] = ContextVar("page", default=None)


def scrape_as_current(
    scrape: Callable[..., Deferred[None]], page: object, *rest: Any
) -> Deferred[None]:
    token = current_page.set(page)
    try:
        return scrape(page, *rest)
    finally:
        current_page.reset(token)


async def process_item_of_page(
    process: Callable[..., Awaitable[None]], item: Any, *, response: object
) -> None:
    token = current_page.set(response)
    try:
        await process(item, response=response)
    finally:
        current_page.reset(token)
