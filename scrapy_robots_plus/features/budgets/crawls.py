"""A crawl's budget is its job's or its fleet's, and otherwise its own."""

from collections import Counter
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler

from ...core.interfaces import Limits, StoreCalls
from ...core.origin import Origin
from ...core.request import RequestState
from ...crawl.common.messages import config_of
from ...crawl.interfaces import Observer, observers_of
from ...crawl.reports.sites import SiteRows
from ...settings import uses_scrapy_redis
from ...urls import without_www
from .schedule import closure
from .spending import Spending
from .visit_times import VisitTimes


class VisitTimeWatcher(VisitTimes, Observer):
    def sent(self, state: RequestState, ended_at: float) -> None:
        self.warn_if_broken(state.origin)


class EditWatcher(Observer):
    """Has a budget that an edit adds count the pages that came before it."""

    def __init__(self, spending: Spending, rows: SiteRows) -> None:
        self._spending, self._rows = spending, rows

    def terms_changed(self, origins: list[Origin]) -> None:
        fetched: Counter[str] = Counter()
        for site, counts in self._rows.counts.items():
            fetched[without_www(site.host)] += counts.fetched
        self._spending.fetched_before_edit = fetched


class CutOffAnswers(Observer):
    """Counts the bytes of a download that gave no response, such as an endless stream."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._is_watching = crawler, False
        self._sizes: WeakKeyDictionary[Request, int] = WeakKeyDictionary()

    def watch(self) -> None:
        """A signal for each chunk costs time, so only a budget of bytes pays for it."""
        if not self._is_watching:
            self._is_watching = True
            self._crawler.signals.connect(self._received, signals.bytes_received)
            observers_of(self._crawler).insert(0, self)

    def _received(self, data: bytes, request: Request) -> None:
        self._sizes[request] = self._sizes.get(request, 0) + len(data)

    def sent(self, state: RequestState, ended_at: float) -> None:
        request = state.request()
        if request and (size := self._sizes.pop(request, 0)) and state.status is None:
            state.received(size)


def limits_of(crawler: Crawler, store: StoreCalls | None) -> Limits:
    settings, rows = crawler.settings, SiteRows.of(crawler)
    if store and crawler.spider and uses_scrapy_redis(settings):
        key = settings.get("SCHEDULER_QUEUE_KEY", "%(spider)s:requests")
        spending = Spending(store, fleet=key % {"spider": crawler.spider.name})
        # The budget lasts as long as scrapy-redis keeps the queue and the duplicate filter.
        if settings.getbool("SCHEDULER_FLUSH_ON_START"):
            spending.clear()
        if not settings.getbool("SCHEDULER_PERSIST"):
            rows.on_closed.append(spending.clear)
    else:
        spending = Spending(store)
        if (terms := config_of(crawler).sites) and terms.path:
            observers_of(crawler).append(EditWatcher(spending, rows))
    spending.on_bytes_limited = CutOffAnswers(crawler).watch
    return Limits(closure, spending)
