"""Has a running crawl take up edits of the file in ROBOTS_PLUS_SITES."""

from functools import partial

from scrapy.crawler import Crawler
from scrapy.utils.defer import maybe_deferred_to_future

from ...politeness.engine import Politeness
from ...terms.source import SiteTerms
from . import events, store_threads
from .wakeups import Wakeups

LOOK_SECONDS = 0.25


async def follow_edits(
    crawler: Crawler, sites: SiteTerms, politeness: Politeness, wakeups: Wakeups
) -> None:
    # A long file takes seconds to read, so another thread does that.
    thread = store_threads.new_thread("robots-plus-terms")
    try:
        while True:
            await wakeups.sleep(LOOK_SECONDS)
            reload = partial(sites.reload_if_edited, wakeups.now())
            if await maybe_deferred_to_future(store_threads.in_thread(thread, reload)):
                politeness.terms_changed(wakeups.now())
                crawler.signals.send_catch_log(events.terms_changed)
    finally:
        thread.shutdown(wait=False)
