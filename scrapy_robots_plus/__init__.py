"""Obey robots.txt and Crawl-delay in Scrapy, without one site slowing another."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .client import AsyncRobotsClient as AsyncRobotsClient
    from .client import RobotsClient as RobotsClient
    from .client import can_crawl as can_crawl
    from .client import fetch as fetch
    from .client.decisions import Decision as Decision
    from .client.decisions import RobotsRefused as RobotsRefused
    from .client.decisions import RobotsUnreachable as RobotsUnreachable
    from .client.transports import AsyncPoliteTransport as AsyncPoliteTransport
    from .client.transports import PoliteTransport as PoliteTransport
    from .client.with_requests import PoliteAdapter as PoliteAdapter
    from .crawl.addon import Addon as Addon
    from .crawl.common.robot_parser import RobotsTxtParser as RobotsTxtParser
    from .crawl.middleware import RobotsPlusMiddleware as RobotsPlusMiddleware
    from .crawl.queue.polite_queue import PoliteQueue as PoliteQueue
    from .crawl.reports.denials import RobotsDenied as RobotsDenied
    from .crawl.reports.sites import SiteRow as SiteRow
    from .crawl.reports.sites import get_sites as get_sites
    from .features.browser.render import Blocked as Blocked
    from .features.browser.render import get_blocked as get_blocked
    from .features.fleet.polite_redis_queue import PoliteRedisQueue as PoliteRedisQueue
    from .features.purposes.directives import Directives as Directives
    from .features.purposes.labels import Preference as Preference
    from .features.purposes.middleware import PurposeMiddleware as PurposeMiddleware
    from .features.purposes.pages import get_robots_txt as get_robots_txt
    from .responses import get_directives as get_directives
    from .robotstxt import RobotsTxt as RobotsTxt
    from .robotstxt import Verdict as Verdict
    from .signals import request_denied as request_denied
    from .signals import robots_changed as robots_changed
    from .urls import robots_url as robots_url

# Loaded on first use, so that the parser, the client and the command line never import Scrapy.
_NAMES = {
    "client": ["AsyncRobotsClient", "RobotsClient", "can_crawl", "fetch"],
    "client.with_requests": ["PoliteAdapter"],
    "client.transports": ["AsyncPoliteTransport", "PoliteTransport"],
    "client.decisions": ["Decision", "RobotsRefused", "RobotsUnreachable"],
    "crawl.addon": ["Addon"],
    "features.browser.render": ["Blocked", "get_blocked"],
    "features.purposes.pages": ["get_robots_txt"],
    "responses": ["get_directives"],
    "features.purposes.middleware": ["PurposeMiddleware"],
    "crawl.reports.denials": ["RobotsDenied"],
    "crawl.reports.sites": ["SiteRow", "get_sites"],
    "crawl.middleware": ["RobotsPlusMiddleware"],
    "crawl.queue.polite_queue": ["PoliteQueue"],
    "features.fleet.polite_redis_queue": ["PoliteRedisQueue"],
    "crawl.common.robot_parser": ["RobotsTxtParser"],
    "features.purposes.directives": ["Directives"],
    "features.purposes.labels": ["Preference"],
    "robotstxt": ["RobotsTxt", "Verdict"],
    "signals": ["request_denied", "robots_changed"],
    "urls": ["robots_url"],
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}
# `import *` must work without the packages that these need.
_NEED_AN_EXTRA = ("PoliteRedisQueue", "AsyncPoliteTransport", "PoliteTransport")
__all__ = [name for name in _MODULES if name not in _NEED_AN_EXTRA]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
