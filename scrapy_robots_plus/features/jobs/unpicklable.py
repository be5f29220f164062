"""A stop sends some of the requests that a job cannot store, since they would be lost.

Stock Scrapy has them in its downloader by then. PoliteQueue holds them until their turn.
"""

import logging

from scrapy.crawler import Crawler

from ...crawl.compat import hooks
from ...crawl.queue.dispatcher import Dispatcher
from . import patches

logger = logging.getLogger(__name__)


def start_those_in_memory(crawler: Crawler, dispatcher: Dispatcher, seconds: float) -> None:
    """Fill the downloader from the scheduler's queue in memory. Each still takes its turn there."""
    engine, capacity = hooks.engine_of(crawler), dispatcher.capacity
    count = hooks.count_in_memory(crawler)
    if limit := crawler.settings.getint("CONCURRENT_REQUESTS"):
        count = min(count, limit - len(capacity.downloads) + capacity.not_counted)
    if count <= 0 or engine.paused:
        return
    logger.info(
        "The job cannot pickle some requests, so the stop waits up to %.0f s for %d of them.",
        seconds,
        count,
        extra={"spider": crawler.spider},
    )
    dispatcher.ignores_waits_in_memory = True
    try:
        for _ in range(count):
            patches.start_next_request(engine)
    except Exception:  # The stop must go on, whatever the scheduler raises.
        logger.exception("Those requests could not be started.", extra={"spider": crawler.spider})
    dispatcher.ignores_waits_in_memory = False
