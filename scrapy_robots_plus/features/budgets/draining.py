"""Denies requests past a budget as they leave the queue, which is ten times as fast as later."""

import time
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.spiders import CrawlSpider

from ...core.rules.rules import Denial
from ...crawl.common.messages import COUNTED
from ...crawl.flow.backlog import Backlog, Queued
from ...crawl.reports.denials import Denials


def deny_if_spent(crawler: Crawler, backlog: Backlog, queue: Queued, request: Request) -> bool:
    """True if the request was denied. One that somebody may want to see takes the usual way."""
    head, is_a_retry = backlog.queues[queue], COUNTED in request.meta
    if not (head and head.origin.budget) or is_a_retry or backlog.may_be_answered_ahead:
        return False
    answer = head.decide(time.monotonic(), needs_turn=False)
    if not isinstance(answer, Denial) or answer.reason != "budget" or _has_an_errback(request):
        return False
    Denials.of(crawler).deny(request, head.origin.site, answer, head)
    return True


def _has_an_errback(request: Request) -> bool:
    """A CrawlSpider gives each request an errback, which does nothing unless a rule has one."""
    errback: Any = request.errback
    if getattr(errback, "__func__", None) is CrawlSpider._errback:
        return any(rule.errback for rule in errback.__self__._rules)
    return errback is not None
