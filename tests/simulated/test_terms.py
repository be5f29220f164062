"""The user has the last word on a site, also while a crawl runs."""

import json

import pytest

from scrapy_robots_plus.cli import main

from ..lab import MIDDLEWARE, Answer, page, redirect
from ..lab.answers import RULES, paced


def terms(site, **stated):
    return {"ROBOTS_PLUS_SITES": {site.host: stated}}


def test_allow_outranks_the_rules_and_keeps_the_pace(either_sim):
    site, trail = either_sim.site(paced(5)), either_sim.folder / "trail.jsonl"
    urls = [*site.urls(3, "/private/api/"), site.url("/private/api/../else")]
    settings = terms(site, allow=["/private/api/"], note="By e-mail")
    crawl = either_sim.crawl(urls, ROBOTS_PLUS_REPORT=str(trail), **settings)
    assert len(site.paths) == 3
    assert crawl.reasons == ["disallowed"]
    assert min(site.gaps) >= 5
    assert "terms  site0.test  allow /private/api/ (By e-mail)" in either_sim.log
    assert main(["verify", str(trail)]) == 0


def test_disallow_outranks_every_bypass(either_sim):
    site = either_sim.site(RULES)
    requests = [site.url("/a"), {"url": site.url("/b"), "meta": {"dont_obey_robotstxt": True}}]
    for more in {}, {"ROBOTSTXT_OBEY": False}, {"ROBOTS_PLUS_IGNORE_HOSTS": [site.host]}:
        crawl = either_sim.crawl(requests, **terms(site, disallow=["/"], allow=["/a"]), **more)
        assert crawl.reasons == ["excluded"] * 2
        assert site.log == []


def test_an_agreed_delay_ends_the_wait_that_an_earlier_run_began(either_sim):
    site = either_sim.site(paced(3000))
    assert either_sim.crawl(site.urls(2)).reasons == ["delay_too_long"]
    assert "give it a delay in ROBOTS_PLUS_SITES" in either_sim.log
    assert len(either_sim.crawl(site.urls(3), **terms(site, delay=10)).pages) == 3
    assert 10 <= min(site.gaps) <= max(site.gaps) < 20


@pytest.mark.parametrize("more", [{"ROBOTSTXT_OBEY": False}, {"ROBOTS_PLUS_OBEY_CRAWL_DELAY": 0}])
def test_min_delay_holds_across_crawls_however_long_it_is(either_sim, more):
    site = either_sim.site(RULES)
    for _ in range(2):
        either_sim.crawl(site.urls(2), ROBOTS_PLUS_SITES={"*": {"min_delay": 400}}, **more)
    assert len(site.paths) == 4
    assert min(site.gaps) >= 400


def test_a_site_is_crawled_without_its_failing_file_until_that_is_back(either_sim):
    def robots(arrival):
        return "User-agent: *\nDisallow: /" if either_sim.now > 1100 else Answer(status=503)

    site = either_sim.site(robots)
    crawl = either_sim.crawl(site.urls(40), **terms(site, if_unreachable="allow", min_delay=10))
    assert [one.path for one in site.log[:3]] == ["/robots.txt"] * 3
    assert 9 <= len(crawl.pages) <= 17
    assert set(crawl.reasons) == {"disallowed"}


def test_a_licence_sets_the_sites_opt_outs_aside(either_sim):
    refusing = {"*": Answer(page().body, headers={"X-Robots-Tag": "noai"})}
    rules = "User-agent: *\nContent-Signal: ai-train=no\n"
    licensed, other = either_sim.site(rules, refusing), either_sim.site(rules, refusing)
    settings = {"ROBOTS_PLUS_PURPOSES": "ai-train", **terms(licensed, licensed=["ai-train"])}
    crawl = either_sim.crawl(
        [licensed.url(), other.url()], spider={"yields_urls": True}, **settings
    )
    assert [item["url"] for item in crawl.items] == [licensed.url()]
    assert crawl.reasons == ["purpose"]


def test_edits_reach_waiting_requests_and_a_bad_one_changes_nothing(either_sim):
    sim, file = either_sim, either_sim.folder / "sites.toml"
    site, trail = sim.site(paced(200)), sim.folder / "trail.jsonl"
    file.write_text("")
    crawl = sim.start(site.urls(30), ROBOTS_PLUS_SITES=file, ROBOTS_PLUS_REPORT=str(trail))
    counts = []
    for text in "delay = 10", "dealy = 1", "delay = 40", 'disallow = ["/"]':
        sim.run(0.5)
        file.write_text(f'["{site.host}"]\n{text}')
        sim.run(44.5)
        counts.append(len(site.paths))
    assert counts == [5, 9, 11, 11]
    assert crawl.finish().reasons == ["excluded"] * 19
    assert sim.log.count("Did you mean delay?") == 1
    assert main(["verify", str(trail)]) == 0


def test_waiving_robots_txt_keeps_pauses(either_sim):
    busy = iter([Answer(status=429, headers={"Retry-After": 100})])
    site = either_sim.site(paced(500), {"*": lambda arrival: next(busy, page())})
    assert either_sim.crawl([site.url("/private")], ROBOTSTXT_OBEY=False).pages
    assert [one.path for one in site.log] == ["/private"] * 2
    assert 100 <= site.gaps[0] < 110


@pytest.mark.parametrize("is_running", [True, False])
def test_a_pause_can_be_seen_and_forgotten(sim, capsys, is_running):
    busy = iter([Answer(status=429, headers={"Retry-After": 3000})])
    site = sim.site(RULES, {"*": lambda arrival: next(busy, page())})
    job, trail = str(sim.folder / "job"), str(sim.folder / "trail.jsonl")
    crawl = sim.start(
        site.urls(2, "/a?key="), JOBDIR=job, ROBOTS_PLUS_REPORT=trail, CONCURRENT_REQUESTS=1
    )
    sim.run(10)
    if not is_running:
        crawl.interrupt()
    for store in [], [job]:
        assert main(["status", *store, "--json"]) == 0
        (paused,) = json.loads(capsys.readouterr().out)[0]["waiting_sites"]
        assert paused["cause"] == {"url": site.url("/a"), "status": 429, "header": "Retry-After"}
    assert main(["forget", "mistyped.test"]) == 0
    assert "No pause or file of mistyped.test" in capsys.readouterr().out
    assert main(["forget", f"www.{site.host}"]) == 0
    crawl = crawl if is_running else sim.start(JOBDIR=job, ROBOTS_PLUS_REPORT=trail)
    assert len(crawl.finish().pages) == 2
    assert site.gaps[0] < 20
    assert [one.path for one in site.log].count("/robots.txt") == 2
    assert main(["status", job]) == main(["verify", trail]) == 0
    assert "No pause or learned delay" in capsys.readouterr().out


@pytest.mark.parametrize(("pace_by", "is_cleared"), [("host", False), ("domain", True)])
def test_forgetting_a_subdomain_clears_its_domain_only_if_they_share_a_pace(
    sim, capsys, pace_by, is_cleared
):
    site = sim.site(RULES, {"*": Answer(status=429, headers={"Retry-After": 9000})})
    sim.crawl([sim.site(RULES, host=f"blog.{site.host}").url()], ROBOTS_PLUS_PACE_BY="domain")
    sim.crawl([site.url()], ROBOTS_PLUS_PACE_BY=pace_by)
    assert main(["forget", f"blog.{site.host}"]) == main(["status"]) == 0
    assert ("No pause or learned delay" in capsys.readouterr().out) == is_cleared


def test_no_redirect_of_robots_txt_leads_to_an_excluded_path(sim):
    other = sim.site(RULES)
    site = sim.site(redirect(other.url("/mine/robots.txt")))
    sim.crawl([site.url()], **terms(other, disallow=["/mine/"]))
    assert len(site.fetches) > 0
    assert other.log == []


def test_a_request_that_waits_in_its_slot_takes_a_turn_once_there_is_a_delay(sim):
    site, path = sim.site(RULES), sim.folder / "sites.toml"
    path.write_text("")
    settings = {"DOWNLOAD_DELAY": 20, "RANDOMIZE_DOWNLOAD_DELAY": False}
    settings |= {"ROBOTS_PLUS_SITES": str(path), "ROBOTS_PLUS_STORE": f"sqlite:///{sim.folder}/db"}
    for prefix in "/one", "/other":
        sim.start(site.urls(3, prefix), MIDDLEWARE, **settings)
    sim.run(25)
    path.write_text('["*"]\nmin_delay = 2')
    sent_before = len(site.visits)
    sim.run(120)
    assert len(site.visits) == 6
    assert min(site.gaps[sent_before:]) >= 2


@pytest.mark.parametrize("has_a_job", [False, True])
def test_a_crawl_that_is_paced_by_domain_follows_each_forget_of_a_subdomain(sim, has_a_job):
    site = sim.site(paced(1), host="blog.example.com")
    job = [str(sim.folder / "job")] if has_a_job else []
    settings = {"JOBDIR": job[0]} if has_a_job else {}
    crawl = sim.start(site.urls(30), ROBOTS_PLUS_PACE_BY="domain", **settings)
    for _ in range(2):
        sim.run(5)
        assert main(["forget", site.host, *job]) == 0
    crawl.finish()
    assert len(site.fetches) == 3
