"""Has a running crawl follow edits of the file in ROBOTS_PLUS_SITES."""

from functools import partial

from scrapy.crawler import Crawler

from ...core.sites import Sites
from ...core.stores.calls import new_thread, run_in
from ...crawl.common.threads import awaitable_of
from ...crawl.common.wakeups import Wakeups
from ...crawl.interfaces import observers_of

LOOK_SECONDS = 0.25


async def follow_edits(crawler: Crawler, sites: Sites, wakeups: Wakeups) -> None:
    """A long file takes seconds to read, so that is done on a thread."""
    terms, thread = sites.config.sites, new_thread("robots-plus-terms")
    try:
        while terms and terms.path:
            await wakeups.sleep(LOOK_SECONDS)
            if await awaitable_of(run_in(thread, partial(terms.reload_if_edited, wakeups.now()))):
                origins = sites.terms_changed(wakeups.now())
                for observer in observers_of(crawler):
                    observer.terms_changed(origins)
    finally:
        thread.shutdown(wait=False)
