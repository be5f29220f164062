"""What a request's errback is given."""

from scrapy.exceptions import IgnoreRequest

from .policy import Reason


class RobotsDenied(IgnoreRequest):
    """A request that was not sent. `rule` and `line` are set if a line of robots.txt decided."""

    def __init__(
        self, reason: Reason, message: str, rule: str | None = None, line: int | None = None
    ) -> None:
        super().__init__(reason, message, rule, line)
        self.reason, self.rule, self.line = reason, rule, line

    def __str__(self) -> str:
        return str(self.args[1])


class Closing(IgnoreRequest):
    """Ends a wait because the crawl is stopping. Spiders never see it."""
