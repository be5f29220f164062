"""What earlier releases stored opens whole. stored/README.md says what is in it."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

from scrapy_robots_plus import RobotsClient, RobotsRefused

RELEASES = sorted(path for path in Path(__file__).with_name("stored").iterdir() if path.is_dir())


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_store(stored, kind, request, monkeypatch):
    monkeypatch.setattr(
        "scrapy_robots_plus.client.download.Downloader.fetch", None
    )  # nothing may be fetched
    url = f"sqlite:///{stored}/store.sqlite3"
    if kind == "redis":
        url = request.getfixturevalue("redis_server").url
    with closing(RobotsClient(store=url, max_delay=1, max_pause=1)) as client:
        decision = client.check("http://site0.test:18080/café")
        assert (decision.rule, decision.delay) == ("Disallow: /café", 200)
        assert not client.can_crawl("http://site1.test:18080/private")
        assert client.check("http://site2.test:18080/").status == 404
        for host, wait in ("site0.test", "200 s"), ("site1.test", "100 s"):
            with pytest.raises(RobotsRefused, match=wait), client.turn(f"http://{host}:18080/"):
                pass


def test_a_job(stored, sim):
    slow, busy = sim.site(None), sim.site(None)
    sim.epoch = 3_798_689_300 - sim.now  # a few seconds after it was written
    crawl = sim.crawl(JOBDIR=str(stored / "job"))
    assert slow.paths == ["/urgent", "/b", "/a", "/page0", "/page1"]
    assert busy.paths == ["/", "/page0", "/page1"]
    assert crawl.reasons == ["disallowed"]
    assert slow.log[0].at > 1150
    assert busy.log[0].at > 1050
