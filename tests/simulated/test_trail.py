"""A trail proves what was obeyed, and `verify` notices what it should."""

import itertools
import json
import re

import pytest

from scrapy_robots_plus.cli import main
from scrapy_robots_plus.crawl.reports.summary import Summary

from ..crawls.common import with_files
from ..lab import Answer, page
from ..lab.answers import RESERVED, RULES, TDMREP, TRAINING, paced, pause
from ..lab.crawl import ROOT
from ..lab.simulation import Simulated


@pytest.fixture
def trail(sim):
    """Of a second run on a store, with every kind of event."""
    site = sim.site(f"{paced(2)}# caf\xe9".encode("cp1252"), {TDMREP: RESERVED})
    site.answers["/private"] = page(X_Robots_Tag="noai")
    other = sim.site(RULES, {"/paused": [pause(30), page(X_Robots_Tag="noai")]})
    store = {"ROBOTS_PLUS_STORE": f"sqlite:///{sim.folder}/db", **TRAINING}
    sim.crawl([site.url("/first")], **store)
    exempt = {"url": site.url("/private?key=s3cret#s3cret"), "meta": {"dont_obey_robotstxt": True}}
    requests = [*site.urls(3), site.url("/private"), exempt, other.url("/paused")]
    requests.append(site.url("/login").replace("//", "//me:s3cret@"))
    sim.crawl(requests, ROBOTS_PLUS_REPORT=[f"{sim.folder}/%(name)s-%(time)s.jsonl"], **store)
    (path,) = sim.folder.glob("plain-20??-??-??T??-??-??+00-00.jsonl")
    return path


@pytest.fixture
def verify(capsys):
    def verify(*paths):
        status = main(["verify", *map(str, paths)])
        return status, "".join(capsys.readouterr())

    return verify


def test_a_sound_trail_holds(trail, verify):
    summary = "All hold. Runs: 1, requests: 8, denials: 1, gaps: 3, bypassed: 1.\n"
    assert verify(trail) == (0, summary)
    assert "s3cret" not in trail.read_text()
    assert json.loads(verify("--json", trail)[1])["holds"]


def test_a_copy_of_a_trail_changes_nothing(trail, verify):
    copy = trail.with_name("copy.jsonl")
    copy.write_bytes(trail.read_bytes())
    assert verify(trail, copy) == verify(trail)


def earlier(url, seconds):
    def change(text):
        requests = (one for one in map(json.loads, text.splitlines()) if one["event"] == "request")
        *_, event = (one for one in requests if url in one["url"])
        return text.replace(str(event["started"]), str(event["started"] - seconds))

    return change


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda text: text.replace("/page1", "/private1"), "forbidden: Disallow: /private"),
        (lambda text: text.replace("/page1", "/papers/1"), "refuses ai-train"),
        (lambda text: text.replace('/private", "reason', '/open", "reason'), "but is allowed"),
        (lambda text: text.replace("Disallow: /private\\n", ""), "does not have its hash"),
        (lambda text: re.sub(r'.*"event": "rules".*\n', "", text), "not in the trail"),
        (lambda text: re.sub(r'.*"event": "tdmrep".*\n', "", text), "tdmrep.json that is not"),
        (lambda text: text.replace('"rule": null', '"rule": "Allow: /"'), "names another rule"),
        (earlier("/page2", 0.5), "with a delay of 2 s"),
        (earlier("/paused", 5), "within a pause of 30 s"),
    ],
)
def test_what_does_not_hold_is_named_with_its_line(trail, verify, change, problem):
    trail.write_text(change(trail.read_text()))
    status, said = verify(trail)
    assert status == 1
    assert bool(re.search(rf"jsonl:\d+: .*{problem}", said)) is True


def test_the_trails_of_a_fleet_are_judged_together(sim, verify):
    site = sim.site(paced(2))
    for shares, status in (True, 0), (False, 1):
        trails = [sim.folder / f"{shares}{name}.jsonl" for name in "ab"]
        store = f"sqlite:///{sim.folder}/db" if shares else "private"
        workers = [
            sim.start(site.urls(3), ROBOTS_PLUS_STORE=store, ROBOTS_PLUS_REPORT=trail)
            for trail in trails
        ]
        assert [verify(trail)[0] for trail in trails if all(w.finish() for w in workers)] == [0, 0]
        assert verify(*trails)[0] == status


def test_an_early_request_is_found_although_it_drew_a_new_pause(sim, verify):
    site, trail = sim.site(RULES, {"/": [pause(30), pause(30)]}), sim.folder / "trail.jsonl"
    sim.crawl([site.url()], ROBOTS_PLUS_REPORT=trail, ROBOTS_PLUS_BACKOFF=False, RETRY_TIMES=1)
    trail.write_text(earlier(site.url(), 25)(trail.read_text()))
    assert "within a pause" in verify(trail)[1]


def test_a_cut_trail_verifies_up_to_there_and_can_be_resumed(sim, trail, verify):
    trail.write_text(trail.read_text()[:-30])
    assert verify(trail)[0] == 0
    assert "is cut off" in verify(trail)[1]
    sim.crawl([sim.site(RULES).url()], ROBOTS_PLUS_REPORT=trail)
    assert verify(trail)[0] == 0
    assert "Runs: 2" in verify(trail)[1]


@pytest.mark.parametrize("text", ["", "a,b\n", '{"url": 1}\n', '{"time": "", "event": "run"}\n'])
def test_what_is_no_trail_is_refused(tmp_path, verify, text):
    (tmp_path / "file").write_text(text)
    assert verify(tmp_path / "file")[0] == verify(tmp_path / "missing")[0] == 2


def test_a_busy_event_loop_does_not_move_a_pause_in_the_trail(sim, verify, monkeypatch):
    def be_busy(*arguments):
        sim.now += 0.5

    site = sim.site(RULES, {"*": [pause(3), page()]})
    crawl = sim.start([site.url()], ROBOTS_PLUS_REPORT=f"{sim.folder}/trail.jsonl")
    monkeypatch.setattr(Summary, "refused", be_busy)
    assert len(crawl.finish().pages) == 1
    assert verify(sim.folder / "trail.jsonl")[0] == 0


@pytest.mark.parametrize(
    "change", ["removed", "added", "changed", "spoilt", "spoilt within", "renamed", "emptied"]
)
def test_every_line_of_a_run_is_sealed(trail, verify, change):
    lines = trail.read_text().splitlines(keepends=True)
    for number, line in enumerate(lines[: -1 if change == "removed" else None]):
        changed = {
            "removed": "",
            "added": line * 2,
            "changed": line.replace("+00:00", "+01:00"),
            "spoilt": line[1:],
            "spoilt within": line.replace('"event":', '"event";'),
            "emptied": re.sub(r'"event": "\w+"', '"event": null', line),
            "renamed": line.replace('"event"', '"kind"'),
        }
        trail.write_text("".join([*lines[:number], changed[change], *lines[number + 1 :]]))
        assert verify(trail)[0] == 1


def test_a_run_whose_id_is_a_number_is_a_problem(trail, verify):
    trail.write_text(re.sub(r'"run": "\w+"', '"run": 0', trail.read_text(), count=2))
    status, said = verify(trail)
    assert status == 1
    assert "the id of its run is no text" in said


@pytest.mark.parametrize("first_lines", ['{"time": "2000"}\n', "one\ntwo\n"])
def test_lines_above_a_trail_are_problems_of_that_trail(trail, verify, first_lines):
    trail.write_text(first_lines + trail.read_text())
    status, said = verify(trail)
    assert status == 1
    assert "jsonl:1: it is " in said


def test_with_a_key_each_run_must_have_an_end_that_it_signed(sim, verify):
    site, trail = sim.site(RULES), sim.folder / "signed.jsonl"
    ours, theirs = sim.folder / "ours.pem", sim.folder / "theirs.pem"
    assert [main(["keygen", str(key)]) for key in (ours, theirs, ours)] == [0, 0, 2]
    assert ours.stat().st_mode & 0o777 == 0o600
    signing = {"ROBOTS_PLUS_SIGNING_KEY": ours, "ROBOTS_PLUS_SIGNATURE_AGENT": "https://a.example"}
    sim.crawl(site.urls(2), ROBOTS_PLUS_REPORT=trail, **signing)
    assert [verify(trail, "--key", key)[0] for key in (ours, theirs)] == [0, 1]
    trail.write_text("".join(trail.read_text().splitlines(keepends=True)[:-1]))
    assert verify(trail)[0] == 0
    assert verify(trail, "--key", ours)[0] == 1
    assert "have no end" in verify(trail)[1]


def test_items_must_come_from_pages_that_were_fetched_and_kept(sim, verify):
    site = sim.site(RULES, {"/no": page(X_Robots_Tag="noai")})
    trail, feed = sim.folder / "trail.jsonl", sim.folder / "items.jsonl"
    settings = {"ROBOTS_PLUS_PURPOSES": "ai-train", "FEEDS": {str(feed): {"format": "jsonlines"}}}
    urls = map(site.url, ["/é", "/no", "/private"])
    sim.crawl(urls, spider={"yields_urls": True}, ROBOTS_PLUS_REPORT=trail, **settings)
    status, said = verify(trail, "--items", feed)
    assert status == 0
    assert "Items checked: 1." in said
    feed.write_text("".join(f'{{"url": "{site.url(path)}"}}\n' for path in ("/no", "/private")))
    status, said = verify(trail, "--items", feed)
    assert status == 1
    assert "/no had its item dropped" in said
    assert "/private was not" in said
    feed.write_text(f"<items>\n<item><url>{site.url('/é')}</url></item>\n</items>", "utf-8")
    status, said = verify(trail, "--items", feed)
    assert (status, "is XML. Give a feed in JSON Lines" in said) == (2, True)


def feed_of(sim, *urls):
    feed = sim.folder / "listed.jsonl"
    feed.write_text("".join(f"{json.dumps({'url': url})}\n" for url in urls))
    return feed


class Carrying(Simulated):
    """Hands what it has read to the callback of another page."""

    def parse(self, response):
        yield response.follow("/comments", self.comments, cb_kwargs={"url": response.url})

    def comments(self, response, url):
        yield {"url": url}


def test_an_item_that_a_later_page_yields_for_one_that_refuses_does_not_hold(sim, verify):
    site, trail = sim.site(RULES, {"/no": page(X_Robots_Tag="noai")}), sim.folder / "trail.jsonl"
    crawl = sim.crawl([site.url("/no")], spidercls=Carrying, ROBOTS_PLUS_REPORT=trail, **TRAINING)
    status, said = verify(trail, "--items", feed_of(sim, crawl.items[0]["url"]))
    assert (status, "refuses the crawl's purpose" in said) == (1, True)


def test_nor_does_a_file_that_was_refused_once_it_had_arrived(sim, verify):
    site = sim.site(RULES, {"/no": page(X_Robots_Tag="noai")})
    trail, files = sim.folder / "trail.jsonl", [site.url("/no?id=1"), site.url("/yes")]
    request = {"url": site.url(), "meta": {"file_urls": files}}
    sim.crawl([request], ROBOTS_PLUS_REPORT=trail, **with_files(sim), **TRAINING)
    assert [verify(trail, "--items", feed_of(sim, url))[0] for url in files] == [1, 0]
    history = verify(trail, "--site", site.host)[1]
    assert f"Was told not to use {files[0]}" in history
    assert "Did not request" not in history


@pytest.mark.parametrize("is_licensed", [False, True])
def test_a_page_from_the_cache_is_judged_by_the_run_that_used_it(sim, verify, is_licensed):
    site, trail = sim.site(RULES, {"/no": page(X_Robots_Tag="noai")}), sim.folder / "trail.jsonl"
    settings = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(sim.folder / "cache"), **TRAINING}
    terms = {site.host: {"licensed": ["ai-train"]}} if is_licensed else None
    feed, later = feed_of(sim, site.url("/no")), sim.folder / "later.jsonl"
    sim.crawl([site.url("/no")], ROBOTS_PLUS_REPORT=trail, **settings)
    sim.crawl([site.url("/no")], ROBOTS_PLUS_REPORT=later, ROBOTS_PLUS_SITES=terms, **settings)
    assert site.paths.count("/no") == 1
    assert verify(trail, later, "--items", feed)[0] == (0 if is_licensed else 1)
    assert verify(later, "--items", feed)[0] == 1


def test_a_request_is_judged_by_the_tdmrep_under_which_it_left(sim, verify):
    answers = {TDMREP: ["[]", RESERVED], "/papers/1": Answer(after=60), "/": Answer(after=20)}
    site, trail = sim.site(RULES, answers), sim.folder / "trail.jsonl"
    requests = [site.url("/papers/1"), site.url()]
    settings = {"ROBOTS_PLUS_REPORT": trail, "ROBOTS_PLUS_CACHE_TTL": 10, **TRAINING}
    sim.crawl(requests, spidercls=Carrying, **settings)
    assert site.paths.count(TDMREP) > 1
    assert verify(trail)[0] == 0
    trail.write_text(trail.read_text().replace("/comments", "/papers/2"))
    assert "/papers/2 was sent, but is forbidden" in verify(trail)[1]


def test_one_sites_history(sim, verify):
    site, other, trail = sim.site(paced(2)), sim.site(RULES), sim.folder / "trail.jsonl"
    sim.crawl([site.url("/a"), site.url("/private"), other.url()], ROBOTS_PLUS_REPORT=trail)
    said = verify(trail, "--site", site.host)[1]
    assert re.search(r"Requested \S+/a as .* with a delay of 2 s, and got 200", said)
    assert f"Did not request {site.url('/private')}" in said
    assert other.host not in said
    assert "has nothing on" not in said
    assert "has nothing on typo.test" in verify(trail, "--site", "typo.test")[1]


def test_verdicts_that_wait_on_disk_are_the_same(trail, verify, monkeypatch):
    trail.write_text(trail.read_text().replace("/page1", "/private1"))
    expected = sorted(verify(trail)[1].splitlines())
    monkeypatch.setattr("scrapy_robots_plus.cli.trails.files.KEPT_FILES", 0)
    assert sorted(verify(trail)[1].splitlines()) == expected


def test_a_sealed_trail_of_an_earlier_commit_verifies_under_its_key(verify):
    stored = ROOT / "tests/stored/9c88ac0"
    summary = "All hold. Runs: 1, requests: 4, denials: 2, gaps: 3, bypassed: 0.\n"
    assert verify(stored / "trail.jsonl", "--key", stored / "public.pem") == (0, summary)


def test_a_trail_of_the_last_release_verifies_with_a_new_run_appended(sim, verify):
    trail = sim.folder / "trail.jsonl"
    trail.write_bytes((ROOT / "tests/stored/b2dd15b/trail.jsonl").read_bytes())
    assert verify(trail)[0] == 0
    sim.now += 10_000
    sim.crawl([sim.site(RULES).url()], ROBOTS_PLUS_REPORT=trail)
    assert verify(trail)[0] == 0
    assert "Runs: 2" in verify(trail)[1]


def test_an_empty_option_or_a_line_without_a_run_passes_nothing(trail, verify):
    assert verify(trail, "--key", "")[0] == verify(trail, "--items", "")[0] == 2
    first, rest = trail.read_text().split("\n", 1)
    trail.write_text(f'{first}\n{{"time": "", "event": "denial"}}\n{rest}')
    assert verify(trail)[0] == 1


def test_a_request_that_left_just_before_a_new_tdmrep_holds(sim, verify):
    seconds = itertools.cycle([0.02, 0.07, 0.19])
    site = sim.site(RULES, {TDMREP: ["[]", RESERVED], "*": lambda _: Answer(after=next(seconds))})
    settings = {"ROBOTS_PLUS_REPORT": sim.folder / "trail.jsonl", "ROBOTS_PLUS_CACHE_TTL": 1}
    assert "purpose" in sim.crawl(site.urls(200, "/papers/"), **settings, **TRAINING).reasons
    assert verify(settings["ROBOTS_PLUS_REPORT"])[0] == 0
