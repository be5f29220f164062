"""robots-plus plan and report."""

import gzip
import json
import shutil
import socket
from threading import Thread

import pytest
import requests

from scrapy_robots_plus import RobotsClient
from scrapy_robots_plus.cli import main

from .lab import Answer, page
from .lab.answers import DOWN, RULES, paced, pause
from .lab.limiters import TokenBucket


@pytest.fixture
def site(lab):
    return lambda *answers: lab.site(*answers, host="127.0.0.1")


@pytest.fixture
def plan(capsys):
    def plan(*arguments):
        status = main(["plan", *map(str, arguments), "--json"])
        out, error = capsys.readouterr()
        return status, json.loads(out), error

    return plan


def sitemap(urls, kind="urlset"):
    entry = "url" if kind == "urlset" else "sitemap"
    entries = "".join(f"<{entry}><loc> {url} </loc></{entry}>\n" for url in urls)
    namespace = "http://www.sitemaps.org/schemas/sitemap/0.9"
    return f'\n<?xml version="1.0" encoding="UTF-8"?><{kind} xmlns="{namespace}">{entries}</{kind}>'


def test_sitemaps_are_followed_politely_and_a_broken_one_spoils_no_other(site, plan):
    served, other = site(""), site("")
    broken = ["/gone.xml", "/private.xml", "/page.xml", "/cut.xml.gz", "/empty.xml"]
    listed = ["/index.xml", "/a.xml.gz", *broken, "/b.txt"]
    served.answers |= {
        "/robots.txt": f"{paced(0.1)}\nSitemap: /index.xml",
        "/index.xml": sitemap(map(served.url, listed), "sitemapindex"),
        "/a.xml.gz": gzip.compress(sitemap(served.urls(21) + served.urls(3, "/private")).encode()),
        "/empty.xml": "Not found",
        "/gone.xml": Answer(status=404),
        "/page.xml": page("<html><p>Sign in</html>"),
        "/cut.xml.gz": gzip.compress(sitemap(served.urls(99, "/x")).encode())[:20],
        "/b.txt": "\n".join(served.urls(5) + other.urls(40)),
    }
    status, (slow, fast), said = plan(served.origin)
    assert status == 0
    assert (slow["site"], slow["urls"], slow["allowed"]) == (served.origin, 24, 21)
    assert (slow["denied"], slow["delay"], slow["seconds"]) == ({"Disallow: /private": 3}, 0.1, 2)
    assert slow["complete"] is False
    assert (fast["site"], fast["allowed"], fast["seconds"]) == (other.origin, 40, 0)
    assert [path for path in broken if served.url(path) not in said] == []
    assert sorted(served.paths) == sorted({*listed} - {"/private.xml"})
    assert min(served.gaps) >= 0.1


def test_a_source_that_cannot_be_read_is_named_and_the_others_count(site, plan, tmp_path):
    served, bare = site(RULES), site(RULES, {"*": Answer(status=404)})
    served.answers["/sitemap.xml"] = sitemap(served.urls(2))
    status, (found,), said = plan(bare.origin, served.origin)
    assert (status, found["urls"]) == (2, 2)
    assert f"{bare.origin}/sitemap.xml answered 404" in said


def test_a_source_is_read_up_to_its_limits(site, plan, monkeypatch):
    monkeypatch.setattr("scrapy_robots_plus.cli.site_sitemaps.MAX_SITEMAPS", 3)
    served = site(RULES, {"/page0": Answer(endless=True), "*": gzip.compress(b" " * 60_000_000)})
    served.answers["/sitemap.xml"] = sitemap(served.urls(9), "sitemapindex")
    said = plan(served.origin)[2]
    assert said.count("larger than the 50 MB") == 2
    assert "so 7 are not" in said


def test_a_list_is_planned_with_checks_options(plan, tmp_path, capsys):
    (tmp_path / "robots.txt").write_text(f"{paced(400)}\nUser-agent: Other\nDisallow: /")
    urls = [f"{origin}/{n}" for origin in ("http://a.test", "https://www.a.test") for n in range(5)]
    (tmp_path / "urls.txt").write_text("\n".join([*urls, "http://", *urls]))
    arguments = [tmp_path / "urls.txt", "--file", tmp_path / "robots.txt"]
    status, plans, said = plan(*arguments, "--agent", "Mine", "--agent", "Other")
    assert (status, [one["allowed"] for one in plans]) == (0, [5, 5, 0, 0])
    assert "left out: 1. The first is on line 11" in said
    main(["plan", *map(str, arguments)])
    shown = capsys.readouterr().out
    assert "10 of 10 URLs are allowed. The crawl takes at least 1:00:00" in shown
    assert "raise ROBOTS_PLUS_MAX_DELAY" in shown


def test_a_plan_agrees_with_its_crawl(sim, plan):
    served = sim.site(paced(5))
    urls = served.urls(50) + served.urls(9, "/private")
    crawl = sim.crawl(urls)
    (sim.folder / "robots.txt").write_text(paced(5))
    (sim.folder / "urls.txt").write_text("\n".join(urls))
    (planned,) = plan(sim.folder / "urls.txt", "--file", sim.folder / "robots.txt")[1]
    assert planned["allowed"] == len(crawl.pages)
    assert 1 <= sum(served.gaps) / planned["seconds"] < 1.1


def test_a_report_covers_each_run_and_is_a_crawls_own_page(sim, capsys):
    trail, own, made = (sim.folder / name for name in ("trail.jsonl", "own.html", "made.html"))
    slow, limited = sim.site(paced(2)), sim.site(RULES, {"*": TokenBucket(1, 2)})
    settings = {
        "ROBOTS_PLUS_REPORT": [trail, own],
        "ROBOTS_PLUS_PURPOSES": ["search"],
        "ROBOTS_PLUS_SITES": {slow.host: {"disallow": "/page0", "note": "<b>By e-mail"}},
    }
    sim.crawl(slow.urls(4) + limited.urls(9), **settings)
    assert main(["report", str(trail), "-o", str(made)]) == 0
    assert made.read_text() == own.read_text()
    copy = shutil.copy(trail, sim.folder / "copy.jsonl")
    assert main(["report", str(trail), str(copy), "-o", str(made)]) == 0
    assert made.read_text() == own.read_text()
    for words in "for search", "only the run below", "HTTP 429", "learned ", "&lt;b&gt;By e-mail":
        assert words in made.read_text()
    sim.crawl([sim.site(RULES).url()], USER_AGENT="<Later>", **settings)
    with trail.open("a") as file:
        file.write('{"time": "9", "event": "request"}\n')
    assert main(["report", str(trail), "-o", str(made)]) == 1
    assert "left out: 1" in capsys.readouterr().err
    for words in "only the 2 runs below", "&lt;Later&gt;", slow.origin, "site2.test":
        assert words in made.read_text()
    assert main(["report", str(made), "-o", str(own)]) == main(["report", "a", "-o", "b"]) == 2


def rss(urls):
    items = "".join(f"<item><title>A</title><link>{url}</link></item>" for url in urls)
    return f"<rss><channel><link>/</link>{items}</channel></rss>"


def atom(urls):
    entries = (f'<entry><link rel="edit" href="/x"/><link href="{url}"/></entry>' for url in urls)
    return f'<feed xmlns="http://www.w3.org/2005/Atom">{"".join(entries)}</feed>'


AS_SERVED = {
    "plain": (sitemap, True),
    "a comment first": (lambda urls: f"<!-- made by a template -->{sitemap(urls)}", True),
    "a comment in a URL": (lambda urls: sitemap(f"<!-- a -->{url}" for url in urls), True),
    "paths": (lambda urls: sitemap(f"/{url.rpartition('/')[2]}" for url in urls), True),
    "UTF-16": (lambda urls: sitemap(urls).strip().replace("-8", "-16").encode("utf-16"), True),
    "RSS": (rss, True),
    "Atom": (atom, True),
    "text with commas": (lambda urls: "\r\n".join(f"{url},a" for url in urls), True),
    "a bare ampersand": (lambda urls: sitemap([f"{urls[0]}?a&b", *urls[1:]]), False),
    "no end": (lambda urls: sitemap(urls).removesuffix("</urlset>"), False),
    "gzip with a bad sum": (
        lambda urls: gzip.compress(sitemap(urls).encode())[:-8] + bytes(8),
        False,
    ),
}


@pytest.mark.parametrize(("make", "is_complete"), AS_SERVED.values(), ids=AS_SERVED)
def test_a_sitemap_as_sites_serve_it(site, plan, make, is_complete):
    served = site(RULES)
    served.answers["/sitemap.xml"] = make(served.urls(20))
    status, (found,), said = plan(served.origin)
    assert (status, found["allowed"], found["complete"]) == (0, 20, is_complete)
    assert bool(said) != is_complete


def test_a_sitemap_is_read_in_the_encoding_that_it_declares(site, plan):
    served = site("User-agent: *\nDisallow: /вход")
    text = sitemap([served.url("/вход"), served.url("/a")]).strip()
    served.answers["/sitemap.xml"] = text.replace("UTF-8", "windows-1251").encode("cp1251")
    assert plan(served.origin)[1][0]["allowed"] == 1


def test_a_plan_without_a_sites_rules_is_not_complete(site, plan, tmp_path):
    (tmp_path / "list.txt").write_text(site(Answer(status=503)).url("/a"))
    _, (found,), said = plan(tmp_path / "list.txt")
    assert (found["denied"], found["complete"]) == ({"unreachable": 1}, False)
    assert "cannot be read" in said


def test_a_gzipped_sitemap_that_its_server_gzips_again_is_read(site, plan):
    served = site(RULES)
    listed = sitemap([served.url("/a")])
    served.answers["/sitemap.xml"] = Answer(gzip.compress(gzip.compress(listed.encode())))
    assert plan(served.origin)[1][0]["allowed"] == 1


def test_an_empty_sitemap_in_an_index_is_read_whole(site, plan):
    served = site(RULES, {"/page0": sitemap([]), "/page1": sitemap(["/a"])})
    served.answers["/sitemap.xml"] = sitemap(served.urls(2), "sitemapindex")
    _, (found,), said = plan(served.origin)
    assert (found["urls"], found["complete"], said) == (1, True, "")


def test_the_login_of_a_typed_site_goes_to_its_own_sitemaps(site, plan):
    other = site(RULES, {"*": sitemap(["/a"])})
    index = sitemap([other.url("/sitemap.xml")], "sitemapindex")
    served = site(RULES, {"*": lambda one: index if "authorization" in one.headers else DOWN})
    assert plan(served.origin.replace("//", "//user:secret@"))[1][0]["allowed"] == 1
    assert not any("authorization" in arrival.headers for arrival in other.log)


def test_spellings_that_a_crawl_filters_count_once(site, plan):
    served = site(RULES)
    paths = ["", "/", "/a?x&amp;y", "/a?y&amp;x", "/é", "/%C3%A9", "/%c3%a9", "/b?x=", "/b?x"]
    served.answers["/sitemap.xml"] = sitemap(map(served.url, paths))
    assert plan(served.origin)[1][0]["urls"] == 4


def test_a_pause_is_among_the_limits(site, plan, tmp_path):
    served = site(RULES, {"/busy": pause(50)})
    with RobotsClient(max_pause=0) as client, client.protect(requests.Session()) as session:
        session.get(served.url("/busy"))
    (tmp_path / "list.txt").write_text("\n".join(served.urls(3)))
    (note,) = plan(tmp_path / "list.txt")[1][0]["limits"]
    assert "is paused" in note


def test_neither_a_bad_sitemap_line_nor_a_cut_transfer_loses_the_rest(site, plan):
    served = site(RULES)
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            for head in "404 No\r\nContent-Length: 0", "200 OK\r\nContent-Length: 99999":
                with server.accept()[0] as peer:
                    peer.recv(9999)
                    body = "\n".join(served.urls(200)) * head.startswith("200")
                    peer.sendall(f"HTTP/1.0 {head}\r\n\r\n{body}".encode())

        Thread(target=serve, daemon=True).start()
        cut = f"http://127.0.0.1:{server.getsockname()[1]}/cut.txt"
        served.answers["/robots.txt"] = f"Sitemap: https://[your-domain]/map.xml\nSitemap: {cut}"
        _, (found, *_), said = plan(served.origin)
    assert found["urls"] > 150
    assert f"{cut}: " in said
    assert "[your-domain]" in said
