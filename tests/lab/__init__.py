"""Loopback sites and real Scrapy processes, for the tests and the benchmarks."""

from .crawl import ADDON, MIDDLEWARE, STOCK, Crawl, Lab, eventually
from .redis_server import RedisServer
from .web import RESET, Answer, Site, links, page, redirect

__all__ = [
    "ADDON",
    "MIDDLEWARE",
    "RESET",
    "STOCK",
    "Answer",
    "Crawl",
    "Lab",
    "RedisServer",
    "Site",
    "eventually",
    "links",
    "page",
    "redirect",
]
