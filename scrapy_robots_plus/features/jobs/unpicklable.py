"""A stop lets the requests finish that a job cannot store, as far as stock Scrapy would.

Stock has them in its downloader by then. Here they may still be queued, to wait for their turn.
"""

import logging

from scrapy.crawler import Crawler

from ...crawl.compat import hooks
from ...crawl.queue.dispatcher import Dispatcher
from . import patches

logger = logging.getLogger(__name__)


def start_those_in_memory(crawler: Crawler, dispatcher: Dispatcher, seconds: float) -> None:
    """Fill the downloader from the scheduler's queue in memory. Each still takes its turn there."""
    capacity, count = dispatcher.capacity, hooks.count_in_memory(crawler)
    if limit := crawler.settings.getint("CONCURRENT_REQUESTS"):
        count = min(count, limit - len(capacity.downloads) + capacity.not_counted)
    if count <= 0:
        return
    logger.info(
        "The job cannot pickle some requests, so the stop waits up to %.0f s for %d of them.",
        seconds,
        count,
        extra={"spider": crawler.spider},
    )
    dispatcher.empties_memory = True
    for _ in range(count):
        patches.start_next_request(hooks.engine_of(crawler))
    dispatcher.empties_memory = False
