"""The patches of Scrapy that only a fleet gets, and why nothing public would do."""

from collections.abc import Callable

from scrapy import Request
from scrapy.core.engine import ExecutionEngine

from ...crawl.compat.hooks import scheduler_of
from ...crawl.compat.patches import Wrapper, around


def around_enqueue(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """scrapy-redis would lose a request whenever Redis is away."""
    around(scheduler_of(engine), "enqueue_request", wrapper)


def around_scheduler_close(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """scrapy-redis tells its queue nothing when it closes."""
    around(scheduler_of(engine), "close", wrapper)


def replace_request_seen(dupefilter: object, has_seen: Callable[[Request], bool]) -> None:
    """scrapy-redis's filter notes a request before it is queued, and a kill may come between."""
    vars(dupefilter)["request_seen"] = has_seen
