from scrapy.exceptions import DontCloseSpider

from ..lab.answers import paced


def busy(sim, seconds):
    """Other work for the crawl."""
    return sim.site(paced(10)).urls(seconds // 10 + 1)


def add_to(crawl, requests):
    for one in requests:
        crawl.crawler.engine.crawl(crawl.request(one))


def lasted(crawl):
    return crawl.closed_at - min(one.log[0].at for one in crawl.simulation.sites.values())


def stay_open():
    raise DontCloseSpider
