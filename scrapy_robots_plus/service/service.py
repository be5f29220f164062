"""Puts the parts together, and hooks them into the engine."""

from scrapy import signals
from scrapy.crawler import Crawler

from .. import compat
from ..config import Config
from ..errors import Closing
from .clearances import Agents
from .fetcher import Fetcher
from .gate import Gate
from .places import Places
from .rulebook import RuleBook
from .storage import Storage
from .turns import Turns
from .waits import Waits


class Service:
    def __init__(self, crawler: Crawler, config: Config) -> None:
        self.config = config
        self.agents = Agents(crawler)
        self.places = Places(crawler)
        self._crawler = crawler
        self._waits = waits = Waits()
        self._fetcher = Fetcher(crawler, config, self.places, waits)
        storage = Storage(crawler, config)
        self.turns = Turns(crawler, config, storage, waits, self.places)
        self.book = RuleBook(crawler, config, storage, waits, self._fetcher, self)
        self.gate = Gate(crawler, self, self._fetcher)
        # Each gives sites with waiting requests. PoliteQueue adds its own.
        self.backlogs = [self.turns.backlog]
        self._attached = False
        crawler.signals.connect(self.attach, signals.spider_opened)
        compat.shared_by(crawler)[Service] = self

    @classmethod
    def of(cls, crawler: Crawler) -> "Service | None":
        """None if the middleware is not installed, or obeying is turned off."""
        return compat.shared_by(crawler).get(cls)

    def attach(self) -> None:
        """The engine does not exist yet when its middlewares are built."""
        if self._attached:
            return
        self._attached = True
        engine = compat.engine_of(self._crawler)
        compat.around_slot(engine.downloader, self.gate.admit)
        compat.around_transfer(engine.downloader, self.gate.transfer)
        compat.before_closing(engine, self._end_waits)
        self.places.attach(engine)

    def _end_waits(self) -> None:
        self._waits.close()
        self._fetcher.cancel()
        downloader = compat.engine_of(self._crawler).downloader
        for request, fail in compat.waiting_in_slots(downloader):
            if self._fetcher.owns(request) or self.gate.can_send_back(request):
                fail(Closing())
