"""The parts of Scrapy that the plugin relies on, and what happens if a release lacks one.

The crawl stops without a part that the promise needs. Without any other it warns and goes on.
"""

import logging
from operator import attrgetter
from typing import NamedTuple

import scrapy
from scrapy.crawler import Crawler

from . import hooks

logger = logging.getLogger(__name__)

TESTED_RELEASES = "2.14 to 2.20"


class Seam(NamedTuple):
    paths: tuple[str, ...]  # Dotted paths of attributes, from the engine.
    cost: str  # What a crawl suffers without the seam.


SENDING = Seam(
    (
        "downloader.fetch",
        "downloader._enqueue_request",
        "downloader.middleware.methods",
        "downloader.handlers.download_request_async",
        "downloader.handlers._get_handler",
    ),
    "requests could go out early",
)
CLOSING = Seam(
    ("_slot.closing", "_slot.close_if_idle", "_slot.scheduler", "_slot.inprogress"),
    "requests that wait could be lost",
)
WAKING = Seam(("_slot.nextcall",), "each wait can take five seconds longer")
BACKOUT = Seam(
    ("downloader.needs_backout", "downloader.total_concurrency", "downloader.active"),
    "a slow site can hold up others",
)
SLOTS = Seam(
    (
        "downloader._get_slot",
        "downloader.slots",
        "downloader.ip_concurrency",
        "downloader.domain_concurrency",
    ),
    "a site with a DOWNLOAD_DELAY can slow others",
)
LAZY_START = Seam(
    ("_start", "_slot.nextcall._func", "signals"), "a lazy start() can read far ahead"
)
SCRAPING = Seam(
    (
        "scraper.enqueue_scrape",
        "scraper.handle_spider_output_async",
        "scraper.start_itemproc_async",
    ),
    "an item cannot be traced to its page",
)


class HookError(RuntimeError):
    def __init__(self, crawler: Crawler, problem: str) -> None:
        super().__init__(
            f"scrapy-robots-plus cannot keep its promise: {problem}. This is Scrapy "
            f"{scrapy.__version__} with DOWNLOADER = {crawler.settings['DOWNLOADER']!r}. "
            f"It is tested with Scrapy {TESTED_RELEASES} and the default DOWNLOADER."
        )


def require(crawler: Crawler, seam: Seam) -> None:
    if missing := _missing(hooks.engine_of(crawler), seam):
        raise HookError(crawler, f"Scrapy's engine has no {missing}, so {seam.cost}")


def is_present(crawler: Crawler, seam: Seam, owner: object = None) -> bool:
    """Warn if a seam that only buys speed is missing from `owner`, or else from the engine."""
    if missing := _missing(owner or hooks.engine_of(crawler), seam):
        warn(f"has no {missing}", seam)
    return not missing


def warn(problem: str, seam: Seam) -> None:
    logger.warning(
        "This Scrapy %s. robots.txt is obeyed all the same, but %s. The plugin is tested with "
        "Scrapy %s.",
        problem,
        seam.cost,
        TESTED_RELEASES,
    )


def stop(crawler: Crawler, error: HookError) -> None:
    logger.error("%s", error, extra={"spider": crawler.spider})
    hooks.spawn(hooks.close(hooks.engine_of(crawler), "robots_unguarded", has_failed=True))


def _missing(owner: object, seam: Seam) -> str:
    def exists(path: str) -> bool:
        try:
            attrgetter(path)(owner)
        except AttributeError:
            return False
        return True

    return ", ".join(path for path in seam.paths if not exists(path))
