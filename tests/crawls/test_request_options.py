"""The meta keys that choose a request's way hold for robots.txt too, and bend no rule."""

import gzip
from itertools import pairwise

from ..lab import RESET, Answer, links, page
from ..lab.answers import RULES, paced
from .common import both_paths, since_2_20

pytestmark = since_2_20
HTTP11 = "scrapy.core.downloader.handlers.http11.HTTP11DownloadHandler"
OWN_CLIENT = "tests.lab.components.OwnClient"


def with_meta(urls, **meta):
    return [{"url": url, "meta": meta} for url in urls]


def test_a_named_handler_fetches_robots_txt_and_resends_nothing_early(lab):
    site = lab.site(paced(0.2), {"*": ["ok", RESET, "ok"]})
    crawl = lab.crawl(
        with_meta([*site.urls(3), site.url("/private")], download_handler="real"),
        DOWNLOAD_HANDLERS={"http": OWN_CLIENT},
        DOWNLOAD_HANDLERS_BY_NAME={"real": HTTP11},
    )
    assert crawl.urls("page") == site.urls(3)
    assert min(site.gaps) >= 0.2


def test_a_named_handler_with_a_client_of_its_own_draws_one_warning(lab):
    requests = with_meta(lab.site().urls(2), download_handler="own")
    crawl = lab.crawl(requests, DOWNLOAD_HANDLERS_BY_NAME={"own": OWN_CLIENT})
    assert crawl.log.count("OwnClient has an HTTP client") == 1


def test_robots_txt_goes_with_the_headers_for_the_pages_proxy(lab):
    site = lab.site(lambda at: RULES if at.headers.get("x-key") == "k" else Answer(status=407))
    proxy = {"proxy": f"http://proxy.test:{lab.web.port}", "proxy_headers": {"X-Key": "k"}}
    lab.crawl(with_meta(both_paths(site), **proxy))
    assert site.paths == ["/a"]


def test_a_body_may_go_to_a_file(lab):
    packed = Answer(gzip.compress(b"text"), headers={"Content-Encoding": "gzip"})
    site = lab.site(paced(0.1), {"*": packed})
    crawl = lab.crawl(
        site.urls(1),
        DOWNLOADER_MIDDLEWARES={"tests.lab.components.AllToFiles": 500},
        command=["crawl", "files"],
        ITEM_PIPELINES={"tests.lab.components.MemoryProbe": 1},
        ROBOTS_PLUS_IS_REFUSAL="operator.not_",
    )
    assert [note["size"] for note in crawl.notes("page")] == [len(packed.body)]
    assert min(site.gaps) >= 0.1


def test_no_open_connection_keeps_a_page_in_memory(lab):
    sites, size = [lab.site(RULES) for _ in range(12)], 100_000
    for site, following in pairwise(sites):
        site.answers["*"] = page(links(following.url()) + " " * size)
    pipelines = {"tests.lab.components.MemoryProbe": 1}
    crawl = lab.crawl([sites[0].url()], spider={"follow": True}, ITEM_PIPELINES=pipelines)
    assert len(crawl.notes("page")) == 12
    assert crawl.notes("idle")[-1]["size"] < 2 * size
