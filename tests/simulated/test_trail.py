"""A trail proves what was obeyed, and `verify` notices what it should."""

import json
import re

import pytest

from scrapy_robots_plus.cli import main
from scrapy_robots_plus.crawl.common import events

from ..lab import page
from ..lab.answers import RESERVED, RULES, TDMREP, TRAINING, paced, pause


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


def earlier(url, seconds):
    def change(text):
        *_, event = (one for one in map(json.loads, text.splitlines()) if url in one.get("url", ""))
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
    assert (status, bool(re.search(rf"jsonl:\d+: .*{problem}", said))) == (1, True)


def test_the_trails_of_a_fleet_are_judged_together(sim, verify):
    site = sim.site(paced(2))
    for shares, status in (True, 0), (False, 1):
        trails = [sim.folder / f"{shares}{name}.jsonl" for name in "ab"]
        stores = [f"sqlite:///{sim.folder / 'db' if shares else trail}.db" for trail in trails]
        workers = [
            sim.start(site.urls(3), ROBOTS_PLUS_STORE=store, ROBOTS_PLUS_REPORT=trail)
            for store, trail in zip(stores, trails, strict=True)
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
    assert (verify(trail)[0], "is cut off" in verify(trail)[1]) == (0, True)
    sim.crawl([sim.site(RULES).url()], ROBOTS_PLUS_REPORT=trail)
    assert (verify(trail)[0], "Runs: 2" in verify(trail)[1]) == (0, True)


@pytest.mark.parametrize("text", ["", "a,b\n", '{"url": 1}\n', '{"time": "", "event": "run"}\n'])
def test_what_is_no_trail_is_refused(tmp_path, verify, text):
    (tmp_path / "file").write_text(text)
    assert verify(tmp_path / "file")[0] == verify(tmp_path / "missing")[0] == 2


def test_a_busy_event_loop_does_not_move_a_pause_in_the_trail(sim, verify):
    def be_busy():
        sim.now += 0.5

    site = sim.site(RULES, {"*": [pause(3), page()]})
    crawl = sim.start([site.url()], ROBOTS_PLUS_REPORT=f"{sim.folder}/trail.jsonl")
    crawl.crawler.signals.connect(be_busy, events.refused)
    assert len(crawl.finish().pages) == 1
    assert verify(sim.folder / "trail.jsonl")[0] == 0
