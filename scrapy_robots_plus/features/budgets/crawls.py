"""A crawl's budget is its job's or its fleet's, and otherwise its own."""

from scrapy.crawler import Crawler

from ...core.interfaces import Limits, StoreCalls
from ...crawl.reports.sites import SiteRows
from ...settings import uses_scrapy_redis
from .schedule import closure
from .spending import Spending


def limits_of(crawler: Crawler, store: StoreCalls | None) -> Limits:
    settings, rows = crawler.settings, SiteRows.of(crawler)
    if not (store and uses_scrapy_redis(settings)):
        return Limits(closure, Spending(store, fetched_before=rows.fetched))
    name = {"spider": crawler.spidercls.name if crawler.spider is None else crawler.spider.name}
    spending = Spending(store, settings.get("SCHEDULER_QUEUE_KEY", "%(spider)s:requests") % name)
    # The budget lasts as long as scrapy-redis keeps the queue and the duplicate filter.
    if settings.getbool("SCHEDULER_FLUSH_ON_START"):
        spending.clear()
    if not settings.getbool("SCHEDULER_PERSIST"):
        rows.on_closed.append(spending.clear)
    return Limits(closure, spending)
