"""The parser behind Scrapy's RobotParser interface."""

from functools import partial

from scrapy.crawler import Crawler
from scrapy.robotstxt import RobotParser
from scrapy.utils.python import to_unicode

from ...robotstxt import RobotsTxt
from ...settings import Config

_text = partial(to_unicode, errors="replace")


class RobotsTxtParser(RobotParser):
    """A parser for ROBOTSTXT_PARSER and the robots_parsed signal. `robots` is the whole file."""

    def __init__(self, robots: RobotsTxt) -> None:
        self.robots = robots

    @classmethod
    def from_crawler(cls, crawler: Crawler | None, robotstxt_body: bytes) -> "RobotsTxtParser":
        limit = Config.from_settings(crawler.settings if crawler else {}).max_size
        truncated = len(robotstxt_body) > limit
        return cls(RobotsTxt.parse(robotstxt_body[: limit + 1], truncated=truncated))

    def allowed(self, url: str | bytes, user_agent: str | bytes) -> bool:
        return self.robots.can_fetch(_text(url), _text(user_agent))

    def crawl_delay(self, user_agent: str | bytes) -> float | None:
        return self.robots.crawl_delay(_text(user_agent))

    def sitemaps(self) -> list[str]:
        return list(self.robots.sitemaps)
