"""The page that is being scraped. The tasks that a callback or a pipeline starts take it along."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

current_page: ContextVar[object] = ContextVar("page", default=None)


@contextmanager
def as_current(page: object) -> Iterator[None]:
    token = current_page.set(page)
    try:
        yield
    finally:
        current_page.reset(token)


async def process_item_of_page(
    process: Callable[..., Awaitable[None]], item: Any, *, response: object
) -> None:
    with as_current(response):
        await process(item, response=response)
