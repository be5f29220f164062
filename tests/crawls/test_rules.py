"""What robots.txt forbids never reaches the site."""

import pytest
import scrapy

from scrapy_robots_plus.cli import main

from ..lab import MIDDLEWARE, Answer, links, page, redirect
from ..lab.answers import RULES, paced
from ..lab.crawl import STOCK_PATH
from ..lab.ftp import ftp_server
from .common import EVENT_LOOPS, INTERFERING, interfere, with_files


@pytest.mark.parametrize("loop", EVENT_LOOPS)
def test_requests_that_wait_together_are_all_checked(either, loop):
    site = either.site(Answer(paced(0.05), after=0.5))
    crawl = either.crawl(site.urls(20, "/private") + site.urls(5), **loop)
    assert sorted(site.paths) == [f"/page{number}" for number in range(5)]
    assert len(site.fetches) == 1
    assert min(site.gaps) >= 0.05
    assert crawl.reasons == ["disallowed"] * 20
    assert crawl.stats["robotstxt/forbidden"] == crawl.stats["robots_plus/denied/disallowed"] == 20
    assert crawl.stats["robotstxt/response_status_count/200"] == 1


@pytest.mark.parametrize("robots", [paced(0.2), None], ids=["rules", "no-rules"])
def test_an_ftp_servers_rules_are_obeyed_too(either, tmp_path, robots):
    paths, trail = ["/a", "/b", "/private"], str(tmp_path / "trail.jsonl")
    files = dict.fromkeys(paths, "text") | ({"/robots.txt": robots} if robots else {})
    with ftp_server(files, password="secret") as server:
        login = {"ftp_user": "me", "ftp_password": "secret"}
        requests = [{"url": server.origin + path, "meta": login} for path in paths]
        crawl = either.crawl(requests, ROBOTS_PLUS_REPORT=trail)
    (first, _), *visits = server.log
    assert (first, sorted(dict(visits))) == ("/robots.txt", paths[:2] if robots else paths)
    assert crawl.reasons == (["disallowed"] if robots else [])
    assert not robots or visits[1][1] - visits[0][1] >= 0.2
    assert main(["verify", trail]) == 0


@pytest.mark.parametrize(("code", "paths"), [(450, ["/a"]), (553, ["/a"]), (421, [])])
def test_only_a_passing_ftp_error_keeps_a_server_closed(lab, code, paths):
    with ftp_server({"/robots.txt": code, "/a": "text"}, password="guest") as server:
        lab.crawl([f"{server.origin}/a"], ROBOTS_PLUS_MAX_PAUSE=0)
    assert [path for path, _ in server.log if path != "/robots.txt"] == paths


def test_failing_ftp_files_get_their_usual_tries_and_end_a_job(lab, tmp_path):
    broken = {f"/{number}": 553 for number in range(12)}
    with ftp_server(broken, password="guest") as server:
        crawl = lab.crawl([server.origin + path for path in broken], JOBDIR=str(tmp_path / "job"))
    assert (len(server.log), crawl.end["reason"]) == (1 + 3 * 12, "finished")


def test_an_ftp_server_can_be_ignored_by_its_port(lab):
    with ftp_server({"/robots.txt": RULES, "/private": "text"}, password="guest") as server:
        ignored = [server.origin.removeprefix("ftp://")]
        lab.crawl([f"{server.origin}/private"], ROBOTS_PLUS_IGNORE_HOSTS=ignored)
    assert [path for path, _ in server.log] == ["/private"]


def test_a_redirect_of_robots_txt_does_not_lead_to_ftp(lab):
    with ftp_server({}, password="guest") as server:
        site = lab.site(redirect(f"{server.origin}/robots.txt"))
        assert len(lab.crawl([site.url()]).notes("page")) == 1
    assert server.log == []


def test_one_request_with_a_header_that_cannot_be_sent_costs_no_other(lab):
    site = lab.site(RULES)
    copied_from_a_browser = {"url": site.url(), "headers": {":authority": site.host}}
    assert len(lab.crawl([copied_from_a_browser, *site.urls(3)]).notes("page")) == 3


def test_a_denial_names_its_line_in_the_errback_and_the_log(lab):
    site = lab.site("# hello\nUser-agent: testbot\nDisallow: /private\x1b[2J\nDisallow: /no\n")
    crawl = lab.crawl([*site.urls(2, "/no"), site.url("/private%1B[2J")], LOG_LEVEL="DEBUG")
    first = crawl.notes("error")[0]
    assert first["message"] == "Forbidden by robots.txt: Disallow: /no (line 4, group testbot)"
    assert first["line"] == 4
    lines = [line for line in crawl.log.splitlines() if "Forbidden by robots.txt" in line]
    assert [line.split()[3] for line in lines] == ["INFO:", "DEBUG:", "DEBUG:"]
    assert "(line 4, group testbot)" in lines[1]
    assert "\x1b" not in crawl.log


def test_rules_belong_to_an_origin_and_follow_redirects(either):
    first = either.site("User-agent: *\nDisallow: /a\n")
    second = either.site("User-agent: *\nDisallow: /b\n", host=first.host)
    hub = either.site("", {"/1": redirect(first.url("/a")), "/2": redirect(second.url("/a"))})
    either.crawl([hub.url("/1"), hub.url("/2"), first.url("/b"), second.url("/b")])
    assert first.paths == ["/b"]
    assert second.paths == ["/a"]


@pytest.mark.parametrize(
    ("settings", "request_extras"),
    [
        ({"USER_AGENT": "Named/1"}, {}),
        ({"DEFAULT_REQUEST_HEADERS": {"user-agent": "Named/1"}}, {}),
        ({"ROBOTSTXT_USER_AGENT": "Named"}, {"headers": {"User-Agent": "Other"}}),
        ({}, {"headers": {"User-Agent": "Mozilla/5.0 (compatible; Named/1)"}}),
        (
            {"DOWNLOADER_MIDDLEWARES": {INTERFERING: 700}},
            {"meta": {"interfere": ["rename", "Named/1"]}},
        ),
    ],
)
def test_the_name_that_counts(lab, settings, request_extras):
    site = lab.site("User-agent: named\nDisallow: /a\n")
    lab.crawl([{"url": site.url(path), **request_extras} for path in ("/a", "/b")], **settings)
    assert site.paths == ["/b"]


def test_exempt_requests_are_neither_checked_nor_paced(either, monkeypatch):
    by_meta, by_setting, by_environment = (either.site(paced(200)) for _ in range(3))
    monkeypatch.setenv("ROBOTS_PLUS_IGNORE_HOSTS", by_environment.origin)
    requests = [
        {"url": url, "meta": {"dont_obey_robotstxt": True}} for url in by_meta.urls(2, "/private")
    ]
    requests += [*by_setting.urls(2, "/private"), *by_environment.urls(2, "/private"), "data:,a"]
    crawl = either.crawl(requests, ROBOTS_PLUS_IGNORE_HOSTS=[by_setting.host.upper()])
    assert len(crawl.notes("page")) == 7
    assert not by_meta.fetches + by_setting.fetches + by_environment.fetches
    assert f"IGNORE_HOSTS: {by_environment.origin}, {by_setting.host}" in crawl.log


def test_an_explicit_no_turns_obeying_off(either):
    site = either.site(RULES)
    either.crawl([site.url("/private")], ROBOTSTXT_OBEY=False)
    assert [arrival.path for arrival in site.log] == ["/private"]


def test_malformed_urls_fail_as_they_do_without_the_plugin(lab):
    urls = ["http://site.invalid:0/", "http://a..invalid/", "gopher://site.invalid/"]
    assert lab.crawl(urls).reasons == lab.crawl(urls, setup={}).reasons != []


def test_the_stock_middleware_draws_a_warning_with_the_line_to_add(lab):
    site = lab.site(RULES)
    both = {"DOWNLOADER_MIDDLEWARES": {"scrapy_robots_plus.RobotsPlusMiddleware": 90}}
    assert f'"{STOCK_PATH}": None' in lab.crawl(site.urls(1), both, ROBOTSTXT_OBEY=True).log
    assert "WARNING" not in lab.crawl(site.urls(1), MIDDLEWARE, ROBOTSTXT_OBEY=True).log


def test_a_bad_setting_stops_the_crawl(lab):
    message = lab.refused(command=["crawl", "plain", "-s", "ROBOTS_PLUS_MAX_DELAY=soon"])
    assert "ROBOTS_PLUS_MAX_DELAY must be a number of seconds, or None" in message


@pytest.mark.skipif(scrapy.version_info < (2, 18), reason="new in Scrapy 2.18")
def test_robots_parsed_is_sent_once_with_a_waiting_request(either):
    site = either.site(f"{paced(0.01)}Sitemap: http://a.test/map")
    crawl = either.crawl(site.urls(3), EXTENSIONS={"tests.lab.components.ParsedListener": 1})
    (parsed,) = crawl.notes("parsed")
    assert parsed["url"] in site.urls(3)
    assert parsed["delay"] == 0.01
    assert parsed["sitemaps"] == ["http://a.test/map"]
    assert parsed["text"] == site.answers["/robots.txt"]


def test_the_parser_serves_the_stock_middleware(lab):
    site = lab.site("\ufeff" + RULES)
    parser = {"ROBOTSTXT_PARSER": "scrapy_robots_plus.RobotsTxtParser", "ROBOTSTXT_OBEY": True}
    lab.crawl([site.url("/private"), site.url("/a")], parser, CONCURRENT_REQUESTS=1)
    assert site.paths == ["/a"]


def test_downloads_before_the_spider_opens_are_checked_and_paced(either):
    site = either.site(paced(0.2))
    crawl = either.crawl(
        site.urls(1),
        spider={"early_urls": [site.url("/early"), site.url("/private"), site.url("/again")]},
        ITEM_PIPELINES={"tests.lab.components.EarlyPipeline": 1},
    )
    assert site.paths == ["/early", "/again", "/page0"]
    assert min(site.gaps) >= 0.2
    assert crawl.reasons == ["disallowed"]


def test_crawl_spider(lab):
    site = lab.site(paced(0.1), {"/": page(links("/a", "/private", "/b"))})
    crawl = lab.crawl(command=["crawl", "links"], spider={"start_urls": [site.url()]})
    assert sorted(site.paths) == ["/", "/a", "/b"]
    assert crawl.reasons == ["disallowed"]


def test_sitemap_spider(lab):
    site = lab.site()
    entries = "".join(f"<url><loc>{site.url(path)}</loc></url>" for path in ("/a", "/private"))
    site.answers["/robots.txt"] = f"{paced(0.1)}Sitemap: {site.url('/map.xml')}\n"
    site.answers["/map.xml"] = f'<?xml version="1.0"?><urlset>{entries}</urlset>'
    lab.crawl(command=["crawl", "sitemaps"], spider={"sitemap_urls": [site.url("/robots.txt")]})
    assert site.paths == ["/map.xml", "/a"]


@pytest.mark.parametrize("is_ignored", [False, True])
def test_sitemap_spider_with_a_sitemap_beside_robots_txt(lab, is_ignored):
    site = lab.site()
    site.answers["/robots.txt"] = f"Sitemap: {site.url('/listed.xml')}\n"
    for name in "/listed", "/given":
        site.answers[f"{name}.xml"] = f"<urlset><url><loc>{site.url(name)}</loc></url></urlset>"
    crawl = lab.crawl(
        command=["crawl", "sitemaps"],
        spider={"sitemap_urls": [site.url("/robots.txt"), site.url("/given.xml")]},
        ROBOTSTXT_OBEY=True,
        ROBOTS_PLUS_IGNORE_HOSTS=[site.host] * is_ignored,
    )
    assert crawl.urls("page") == [site.url("/given"), site.url("/listed")]


def test_files_pipeline(lab):
    site = lab.site(paced(0.1))
    files = [*site.urls(3, "/file"), site.url("/private")]
    request = {"url": site.url(), "meta": {"file_urls": files}}
    crawl = lab.start([request], **with_files(lab)).finish(clean=False)  # it logs failed files
    assert crawl.notes("item")[0]["files"] == 3
    assert sorted(site.paths) == ["/", "/file0", "/file1", "/file2"]
    assert min(site.gaps) >= 0.1


def test_scrapy_fetch(lab):
    site = lab.site(RULES, {"/a": "the body"})
    assert lab.crawl(command=["fetch", site.url("/a")]).out == "the body\n"
    assert lab.crawl(command=["fetch", site.url("/private")]).out == ""
    assert site.paths == ["/a"]


def test_scrapy_shell(lab):
    site = lab.site(paced(0.3))
    down = lab.site(Answer(status=503, headers={"Retry-After": 1}))
    urls = [site.url("/b"), site.url("/private"), down.url()]
    code = f"(response.status, list(map(fetch, {urls})))"
    crawl = lab.crawl(command=["shell", site.url("/a"), "-c", code])
    assert crawl.out.startswith("(200,")
    assert site.paths == ["/a", "/b"]
    assert down.paths == []
    assert site.gaps[0] >= 0.3


@pytest.mark.parametrize("command", [["shell", "-c", "1"], ["fetch"]], ids=["shell", "fetch"])
def test_a_look_at_one_page_leaves_the_reports_of_crawls_alone(either, tmp_path, command):
    site, folder = either.site(RULES), tmp_path / "reports"
    paths = [str(folder / "report.html"), str(folder / "%(name)s.jsonl")]
    either.crawl(command=[*command, site.url()], ROBOTS_PLUS_REPORT=paths)
    assert site.paths == ["/"]
    assert not folder.exists()


def test_an_answer_from_a_cache_costs_no_turn(either):
    site = either.site(paced(200))
    requests = [interfere(url, "answer", "cached") for url in site.urls(3)]
    crawl = either.crawl(requests, DOWNLOADER_MIDDLEWARES={INTERFERING: 700})
    assert len(crawl.notes("page")) == 3
    assert not site.paths
