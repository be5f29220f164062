"""What could not be read is not permission, and no path sends early."""

import json
from unittest.mock import patch

import pytest
from scrapy import Request
from scrapy.exceptions import IgnoreRequest

from scrapy_robots_plus import RobotsClient
from scrapy_robots_plus.client.download import Downloader
from scrapy_robots_plus.core.rules.bodies import Reply

from ..lab import MIDDLEWARE, RESET, Answer, page, redirect
from ..lab.answers import CHALLENGE, RULES, TDMREP, TRAINING, paced

RESERVES_ALL = json.dumps([{"location": "/", "tdm-reservation": 1}])
WALLS = [
    CHALLENGE,
    Answer(status=202),
    Answer(status=430),
    Answer(status=405, headers={"x-amzn-waf-action": "captcha"}),
    Answer(status=200, headers={"x-vercel-mitigated": "challenge"}),
]


@pytest.mark.parametrize("wall", [*WALLS, redirect("/robots.txt")])
def test_a_wall_replaces_no_earlier_file(sim, wall):
    site = sim.site([paced(5), wall])
    crawl = sim.crawl([*site.urls(3), site.url("/private")], ROBOTS_PLUS_CACHE_TTL=1)
    assert len(site.fetches) > 1
    assert crawl.reasons == ["disallowed"]


@pytest.mark.parametrize("wall", WALLS)
def test_a_wall_opens_no_site(either_sim, wall):
    site = either_sim.site(wall)
    assert either_sim.crawl([site.url()]).reasons == ["unreachable"]
    assert site.paths == []


def test_a_wall_in_mid_crawl_keeps_the_job_and_is_named(either_sim):
    sim, report = either_sim, either_sim.folder / "report.html"
    site, closed = sim.site(RULES, {"*": [page()] * 20 + [CHALLENGE]}), sim.site(CHALLENGE)
    job = {"JOBDIR": str(sim.folder / "job")}
    first = sim.crawl([*site.urls(300), closed.url()], ROBOTS_PLUS_REPORT=str(report), **job)
    assert first.reason == "robots_deferred"
    assert len(site.visits) < 100
    assert (
        sim.log.rpartition("robots.txt summary")[2].partition("Dumping")[0].count("bot challenge")
        == 2
    )
    assert report.read_text().count("bot challenge") == 2
    site.answers["*"], closed.answers["/robots.txt"] = page(), RULES
    assert len(first.pages) + len(sim.crawl(**job).pages) == 301


@pytest.mark.parametrize("refusal", [Answer(status=429), Answer(status=503), CHALLENGE])
def test_a_refused_tdmrep_file_is_waited_for(either_sim, refusal):
    site = either_sim.site(RULES, {TDMREP: [refusal] * 3 + [RESERVES_ALL]})
    assert either_sim.crawl([site.url()], **TRAINING).reasons == ["purpose"]
    never = either_sim.site(RULES, {TDMREP: refusal})
    crawl = either_sim.crawl([never.url()], **TRAINING)
    assert crawl.reasons == ["unreachable"]
    assert "tdmrep.json gave" in str(crawl.errors[0].value)
    assert set(site.paths + never.paths) == {TDMREP}


@pytest.mark.parametrize("failure", [Answer(status=500), RESET, Answer(after=999)])
def test_after_three_other_failures_it_states_nothing(either_sim, failure):
    site, trail = either_sim.site(RULES, {TDMREP: failure}), either_sim.folder / "trail.jsonl"
    assert not either_sim.crawl([site.url()], ROBOTS_PLUS_REPORT=str(trail), **TRAINING).errors
    assert site.paths == [TDMREP] * 3 + ["/"]
    assert "so it states nothing" in either_sim.log
    events = map(json.loads, trail.read_text().splitlines())
    assert [bool(one["error"]) for one in events if one["event"] == "tdmrep"] == [True]


def test_an_earlier_tdmrep_file_stands_in(sim):
    site = sim.site(RULES, {TDMREP: [RESERVES_ALL, Answer(status=500)]})
    store = {"ROBOTS_PLUS_STORE": f"sqlite:///{sim.folder}/db", **TRAINING}
    sim.crawl([site.url()], **store)
    sim.now += 2 * 86400
    assert sim.crawl([site.url()], **store).reasons == ["purpose"]
    assert site.paths == [TDMREP] * 2


@pytest.mark.parametrize(
    ("above", "reasons"),
    [
        ("Content-Signal: ai-train=no", ["purpose"]),
        ("Content-Usage: train-ai=n", ["purpose"]),
        ("Content-Usage: /other train-ai=n", []),
        ("Content-Signal: ai-train=yes", []),
    ],
)
def test_a_refusal_above_every_group_binds_everyone(sim, above, reasons):
    site = sim.site(f"{above}\n\nUser-agent: TestBot\nContent-Signal: ai-train=yes\nAllow: /")
    crawl = sim.crawl([site.url()], **TRAINING)
    assert crawl.reasons == reasons
    assert [error.value.line for error in crawl.errors] == [1] * len(reasons)


class Signing:
    def process_request(self, request):
        request.headers.update({"Signature": request.url, "X-Secret": "1"})


def test_a_signature_made_for_a_hop_goes_with_it(sim):
    other = sim.site("", {"/r": RULES})
    site = sim.site(redirect(other.url("/r")))
    static = {"Signature-Input": "for any site"}
    sim.crawl([site.url()], DOWNLOADER_MIDDLEWARES={Signing: 600}, DEFAULT_REQUEST_HEADERS=static)
    assert other.log[0].headers["signature"] == other.url("/r")
    assert {"x-secret", "signature-input"}.isdisjoint(other.log[0].headers)


def test_a_turn_is_asked_for_again_after_a_stall(sim):
    site = sim.site(paced(2))
    slow = {"DOWNLOAD_DELAY": 5, "DOWNLOAD_DELAY_JITTER": 0, "RANDOMIZE_DOWNLOAD_DELAY": False}
    stalled = sim.start(site.urls(2), setup=MIDDLEWARE, **slow)
    sim.run(9, until=lambda: stalled.pages)
    sim.run(3)  # Its second request now has the turn, and waits for DOWNLOAD_DELAY.
    sim.now += 20
    fetch = patch.object(Downloader, "send", return_value=Reply(200, {}, paced(2).encode()))
    with RobotsClient() as client, fetch, client.turn(site.url("/other")):
        others_at = sim.now
    stalled.finish()
    assert site.visits[-1].at >= others_at + 2


class DownloadsEarly:
    @classmethod
    def from_crawler(cls, crawler):
        pipeline = cls()
        pipeline.crawler = crawler
        return pipeline

    async def open_spider(self):
        spider = self.crawler.spider
        try:
            await self.crawler.engine.download_async(Request(spider.url, meta={"allow_offsite": 1}))
        except IgnoreRequest as error:
            spider.refused = error.reason

    def process_item(self, item):
        return item


def test_a_download_from_open_spider_is_checked_for_its_purpose(sim):
    site = sim.site(RULES, {"/": page(X_Robots_Tag="noai")})
    crawl = sim.crawl(spider={"url": site.url()}, ITEM_PIPELINES={DownloadsEarly: 1}, **TRAINING)
    assert crawl.refused == "purpose"
