"""A refusal holds on every route."""

import io

import pytest
from PIL import Image
from scrapy import Request

from scrapy_robots_plus import request_denied, robots_changed

from ..crawls.common import with_files
from ..lab import Answer, page, redirect
from ..lab.answers import RESERVED, RULES, TDMREP, TRAINING, paced, pause
from ..lab.simulation import Simulated


def image(**headers):
    Image.new("RGB", (2, 2)).save(data := io.BytesIO(), "PNG")
    return page(data.getvalue(), Content_Type="image/png", **headers)


@pytest.mark.parametrize(
    ("purpose", "stored"),
    [("ai-train", [2, 5, 6]), ("ai-input", [0, 1, 2, 4, 6]), ("search", [0, 1, 3, 4, 5, 6])],
)
@pytest.mark.parametrize("obey", [True, False])
def test_media_whose_headers_refuse_are_not_stored(sim, purpose, stored, obey):
    tags = [image(X_Robots_Tag=tag) for tag in ("noml", "noimageai", "noimageindex")]
    others = [image(tdm_reservation=1), image(Content_Usage="train-ai=n")]
    answers = [*tags, *others, image(X_Robots_Tag="nosnippet"), image()]
    media = sim.site(RULES, {f"/page{n}": answer for n, answer in enumerate(answers)})
    request = {"url": sim.site(RULES).url(), "meta": {"file_urls": media.urls(7)}}
    crawl = sim.crawl(
        [request], ROBOTS_PLUS_PURPOSES=purpose, ROBOTSTXT_OBEY=obey, **with_files(sim)
    )
    assert [int(file["url"][-1]) for file in crawl.items[0]["files"]] == stored


def test_a_page_can_keep_its_images_back_and_still_give_its_item(sim):
    class Gallery(Simulated):
        def parse(self, response):
            yield {"url": response.url, "image_urls": [f"{response.url}.png"]}

    refusing = page('<meta name="robots" content="noimageai">')
    site = sim.site(RULES, {"/page0": refusing, "/page1": page(), "*": image()})
    images = {"scrapy.pipelines.images.ImagesPipeline": 1}
    store = {"ITEM_PIPELINES": images, "IMAGES_STORE": str(sim.folder)}
    crawl = sim.crawl(site.urls(2), spidercls=Gallery, **store, **TRAINING)
    assert {item["url"][-1]: len(item["images"]) for item in crawl.items} == {"0": 0, "1": 1}
    assert "/page0.png" not in site.paths


def test_tdmrep_is_fetched_once_in_the_sites_turn(either_sim):
    site = either_sim.site(paced(5), {TDMREP: RESERVED})
    paths = ["/papers/a", "/papers/later/a", "/a.pdf", "/papers/free/a", "/a.pdfx"]
    crawl = either_sim.crawl(map(site.url, paths), ROBOTS_PLUS_CACHE_SIZE=1, **TRAINING)
    assert site.paths == [TDMREP, *paths[3:]]
    assert crawl.reasons == ["purpose"] * 3
    assert min(site.gaps) >= 5


@pytest.mark.parametrize(
    ("answer", "attempts"),
    [
        ("[" * 100_000, 1),
        ("{}", 1),
        (Answer(status=500), 3),
        (Answer(after=99), 3),
        (redirect("/private"), 1),
    ],
    ids=["nested", "object", "500", "silent", "forbidden"],
)
def test_a_failing_or_bad_tdmrep_states_nothing(either_sim, answer, attempts):
    site = either_sim.site(RULES, {TDMREP: answer})
    assert len(either_sim.crawl(site.urls(3), **TRAINING).pages) == 3
    assert len(site.paths) == 3 + attempts


def test_tdmrep_is_fetched_only_if_allowed_and_for_an_ai_purpose(sim):
    closed, other = sim.site("User-agent: *\nDisallow: /.well-known"), sim.site(RULES)
    sim.crawl([closed.url()], **TRAINING)
    sim.crawl([other.url()], ROBOTS_PLUS_PURPOSES="search")
    assert closed.paths == other.paths == ["/"]


def test_tdmrep_waits_out_a_pause_and_is_not_skipped(either_sim):
    site = either_sim.site(RULES, {"*": pause(900), TDMREP: RESERVED})
    either_sim.crawl(site.urls(3), RETRY_ENABLED=False)
    assert either_sim.crawl(site.urls(2, "/papers/"), **TRAINING).reasons == ["purpose"] * 2
    assert site.paths[3:] == [TDMREP]
    assert site.gaps[2] >= 900


def test_groups_of_other_named_crawlers_bind_too_but_star_does_not_twice(either_sim):
    groups = {
        "GPTBot": "Disallow: /art\nCrawl-delay: 3",
        "TestBot": "Disallow: /no",
        "*": "Disallow: /",
    }
    site = either_sim.site("".join(f"User-agent: {name}\n{groups[name]}\n" for name in groups))
    urls = [site.url("/art"), site.url("/no"), *site.urls(2)]
    either_sim.crawl(urls, ROBOTS_PLUS_ALSO_OBEY=["GPTBot", "CCBot"])
    assert site.paths == ["/page0", "/page1"]
    assert site.gaps[0] >= 3


def test_signals_tell_of_denials_and_of_changes_to_our_own_group(sim):
    heard = []

    def denied(request, reason):
        heard.append((request.url, reason))

    def changed(origin, added, removed):
        heard.append((origin, added, removed))

    others = RULES + "User-agent: other\nDisallow: /"
    site = sim.site([RULES, others, "User-agent: *\nDisallow: /a\nCrawl-delay: 1"])
    store = {"ROBOTS_PLUS_STORE": f"sqlite:///{sim.folder}/db", "ROBOTS_PLUS_CACHE_TTL": 0.05}
    for _ in range(3):
        crawl = sim.start([site.url("/a")], **store)
        crawl.crawler.signals.connect(denied, request_denied)
        crawl.crawler.signals.connect(changed, robots_changed)
        crawl.finish()
    assert heard == [
        (site.origin, ["Disallow: /a", "Crawl-delay: 1"], ["Disallow: /private"]),
        (site.url("/a"), "disallowed"),
    ]
    assert "+ Crawl-delay: 1\n    - Disallow: /private" in sim.log


@pytest.mark.parametrize("answer", [Answer(status=500), page("[]", Cache_Control="no-cache")])
@pytest.mark.parametrize("delay", [100, 300])
@pytest.mark.usefixtures("few_looks_at_the_store")
def test_tdmrep_leaves_the_pages_their_turns(either_sim, delay, answer):
    site = either_sim.site(page(paced(delay), Cache_Control="no-cache"), {TDMREP: answer})
    crawl = either_sim.start(site.urls(5), **TRAINING).finish(12 * delay)
    assert len(crawl.pages) == 5


def test_reservations_count_in_latin_1_and_in_a_joined_header(sim):
    reserved = '[{"location": "/a", "tdm-reservation": 1, "tdm-policy": "/caf\xe9"}]'
    site = sim.site(RULES, {TDMREP: reserved.encode("latin-1"), "/b": page(tdm_reservation="1, 1")})
    urls = [site.url(path) for path in ("/a", "/b", "/c")]
    crawl = sim.crawl(urls, spider={"yields_urls": True}, **TRAINING)
    assert crawl.items == [{"url": site.url("/c")}]


@pytest.mark.parametrize("handled", [[], [404]], ids=["errback", "callback"])
def test_an_error_pages_tags_bind_a_callback_but_not_an_errback(sim, handled):
    class Counting(Simulated):
        def parse(self, response):
            yield {"page": "gone"}
            yield from [Request(site.url("/next"))] * response.url.endswith("gone")

        def failed(self, failure):
            return self.parse(failure.value.response)

    site = sim.site(RULES, {"/gone": Answer(status=404, headers={"X-Robots-Tag": "none"})})
    settings = {"ROBOTS_PLUS_PURPOSES": "search", "HTTPERROR_ALLOWED_CODES": handled}
    crawl = sim.crawl([site.url("/gone")], spidercls=Counting, **settings)
    assert len(crawl.items) == (0 if handled else 2)
