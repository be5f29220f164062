"""All that a page asks for is checked, in a real browser."""

import json
import os
import subprocess
import sys

import pytest

from ..lab import Answer, browser, eventually, links, page, redirect
from ..lab.answers import RULES, paced
from ..lab.browser import rendered
from ..lab.redis_server import free_port, is_listening
from ..lab.signatures import assert_signed, signing
from .common import INTERFERING, interfere

SPIDERS = "tests.lab.browser_spiders"
SCRIPT = {"Content-Type": "text/javascript"}
SETTLE = ["wait_for_function", "window.done && performance.now() > 1500"]


def busy_page(lab):
    """A page that makes each kind of request, to a forbidden path and to an allowed one."""
    inner = lab.site(RULES, {"/frame": page('<img src="/private-inner"><img src="/inner">')})
    frame = f'<img src="/private-framed"><iframe src="{inner.url("/frame")}"></iframe>'
    other = lab.site(RULES, {"/frame": page(frame)})
    html = f"""<img src="/private-image"><img src="/go"><img src="/image">
        <iframe src="{other.url("/frame")}"></iframe><iframe src="/private-frame"></iframe>
        <img src="data:image/gif;base64,"><iframe src="about:blank"></iframe><script>
        fetch("/private-fetch"); fetch("/fetch"); navigator.sendBeacon("/private-beacon");
        new Worker("/worker.js"); open("/private-pop-up"); open("/go-pop-up");
        new WebSocket(`ws://${{location.host}}/private-socket`);
        new WebSocket(`ws://${{location.host}}/socket`);
        navigator.serviceWorker.register("/service.js");
        fetch(URL.createObjectURL(new Blob(["a"]))).then(() => window.done = true)</script>"""
    pages = {
        "/": page(html),
        "/go": redirect("/private-target"),
        "/go-pop-up": redirect("/private-pop-up-target"),
        "/worker.js": Answer('fetch("/private-worker"); fetch("/worker")', headers=SCRIPT),
        "/service.js": Answer('fetch("/private-service"); fetch("/service")', headers=SCRIPT),
    }
    return lab.site(RULES, pages, host="127.0.0.1"), other, inner


def forbidden(*sites):
    return {path for site in sites for path in site.paths if path.startswith("/private")}


def assert_guards(lab, settings, **meta):
    sites = busy_page(lab)
    crawl = lab.crawl([rendered(sites[0].url(), SETTLE, **meta)], **settings)
    assert not forbidden(*sites)
    assert {"/image", "/fetch", "/worker", "/service", "/socket"} <= set(sites[0].paths)
    assert "/inner" in sites[2].paths
    assert [len(site.fetches) for site in sites] == [1] * 3
    return crawl


def test_no_kind_of_request_gets_past(lab, chromium):
    crawl = assert_guards(lab, chromium)
    blocked = crawl.notes("blocked")[0]["urls"]
    assert len(blocked) == crawl.stats["robots_plus/dropped/subresource"] == 12
    assert {tuple(one[1:]) for one in blocked} == {("disallowed", "Disallow: /private", 2)}
    assert crawl.log.count("ROBOTS_PLUS_CHECK_SUBRESOURCES") == 3


def test_a_page_and_its_parts_spend_one_of_a_budget(lab, chromium):
    pages = {f"/page{number}": page(f'<img src="/image{number}">') for number in range(3)}
    site = lab.site(RULES, pages)
    terms = {"ROBOTS_PLUS_SITES": {site.host: {"max_pages": 2}}, "CONCURRENT_REQUESTS": 1}
    crawl = lab.crawl([rendered(url) for url in site.urls(3)], **chromium, **terms)
    assert crawl.reasons == ["budget"]
    loaded = sorted(path for path in site.paths if path != "/favicon.ico")
    assert loaded == ["/image0", "/image1", "/page0", "/page1"]


def test_in_a_persistent_context(lab, chromium):
    options = {"user_data_dir": str(lab.folder / "profile"), **browser.LAUNCH}
    assert_guards(lab, chromium, playwright_context="kept", playwright_context_kwargs=options)


def test_on_a_thread_of_its_own_as_on_windows(lab, chromium):
    assert_guards(lab, {**chromium, "_PLAYWRIGHT_THREADED_LOOP": True})


def test_in_a_browser_reached_over_cdp(lab, chromium):
    port = free_port()
    flags = [*browser.FLAGS, "--headless", f"--remote-debugging-port={port}"]
    flags += [f"--user-data-dir={lab.folder / 'profile'}"] + ["--no-sandbox"] * (os.geteuid() == 0)
    with subprocess.Popen([browser.PROGRAM, *flags], stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: is_listening(port))
            assert_guards(lab, {**chromium, "PLAYWRIGHT_CDP_URL": f"http://127.0.0.1:{port}"})
        finally:
            process.terminate()


def test_after_the_browser_restarts(lab, chromium):
    site = lab.site(RULES, {"/": page('<img src="/go">'), "/go": redirect("/private")})
    crawl = lab.start([rendered(site.url(), ["close_the_browser"])], **chromium).finish(clean=False)
    assert site.paths.count("/go") == 2
    assert forbidden(site) == set()
    assert crawl.stats["playwright/browser_count"] == 2


def test_an_exempt_render_beside_a_checked_one(lab, chromium):
    exempt, checked = busy_page(lab), busy_page(lab)
    requests = [
        rendered(exempt[0].url(), SETTLE, dont_obey_robotstxt=True),
        rendered(checked[0].url(), SETTLE, playwright_context="second"),
    ]
    lab.crawl(requests, **chromium)
    assert len(forbidden(*exempt)) == 12
    assert forbidden(*checked) == set()


@pytest.mark.parametrize("has_devtools", [True, False])
def test_a_forbidden_navigation_reaches_the_errback(lab, chromium, has_devtools):
    other = lab.site(f"{RULES}Sitemap: http://other.test/map")
    pages = {
        "/redirect": redirect(other.url("/private")),
        "/script": page('<script>location = "/private"</script>'),
        "/click": page(links("/private") + '<img src="/private-image">'),
        "/fine": redirect(other.url("/fine")),
    }
    site, never = lab.site(RULES, pages), ["wait_for_selector", "#never"]
    requests = [
        *(rendered(site.url(path)) for path in ("/redirect", "/fine")),
        rendered(site.url("/script"), never),
        rendered(site.url("/click"), ["click", "a"], never),
    ]
    crawl = lab.crawl(requests, spider={"has_devtools": has_devtools}, **chromium)
    assert crawl.reasons == ["disallowed"] * 3
    assert crawl.urls("page") == [other.url("/fine")]
    assert crawl.notes("blocked")[0]["sitemaps"] == ["http://other.test/map"]
    assert forbidden(site) == set()
    assert bool(forbidden(other)) == (not has_devtools)


def test_a_page_is_one_visit_and_each_other_page_takes_its_turn(lab, chromium):
    target = lab.site(paced(1))
    images = page("".join(f'<img src="/image{n}">' for n in range(20)) + links("/page-next"))
    site = lab.site(paced(1), {"*": images, "/page0": redirect(target.url("/page"))})
    requests = [rendered(site.url("/page0")), rendered(site.url("/page1"), ["click", "a"])]
    crawl = lab.crawl(requests + target.urls(3), **chromium)
    assert crawl.stats["robots_plus/paced_requests"] == 7
    for one in site, target:
        one.log = [arrival for arrival in one.log if arrival.path.startswith("/page")]
        assert min(one.gaps) >= 1


def test_a_redirect_that_must_wait_long_is_scheduled(lab, chromium):
    target = lab.site([Answer(status=500), RULES])
    site = lab.site(RULES, {"/": redirect(target.url("/a"))})
    crawl = lab.crawl([rendered(site.url())], **chromium)
    assert crawl.urls("page") == [target.url("/a")]
    assert crawl.stats["playwright/page_count"] == 2


def test_a_scripts_redirect_that_must_wait_long_is_scheduled(lab, chromium):
    site = lab.site(paced(600), {"/": page('<script>location = "/home"</script>')})
    reloading = lab.site(paced(600), {"/": page("<script>location.reload()</script>")})
    crawl = lab.crawl([rendered(site.url()), rendered(reloading.url())], **chromium)
    assert crawl.reasons == ["delay_too_long"] * 2


def test_requests_that_no_session_sees_are_never_made(lab, chromium):
    rules = '{"prefetch": [{"urls": ["/private-a"]}], "prerender": [{"urls": ["/private-b"]}]}'
    html = f"""<script type="speculationrules">{rules}</script><script>window.done = true;
        new WebSocketStream(`ws://${{location.host}}/private-stream`)</script>"""
    listed = Answer(rules, headers={"Content-Type": "application/speculationrules+json"})
    pages = {"/": page(html, Speculation_Rules='"/rules"'), "/rules": listed}
    site = lab.site(RULES, pages, host="127.0.0.1")
    assert lab.crawl([rendered(site.url(), SETTLE)], **chromium).notes("page")
    assert not forbidden(site)


def test_a_navigation_before_the_requests_own_is_checked(lab, chromium):
    site = lab.site(RULES)
    request = rendered(site.url(), playwright_page_init_callback=f"{SPIDERS}.go_to_private")
    assert lab.crawl([request], **chromium).reasons == ["disallowed"]
    assert forbidden(site) == set()


def test_the_last_pages_headers_count_for_its_own_site(lab, chromium):
    busy = lab.site(RULES, {"/": [Answer("no", 429, {"Retry-After": 3}), page()]})
    pages = {
        "/go": redirect(busy.url()),
        "/": page(links("/art")),
        "/art": page(X_Robots_Tag="noai"),
    }
    site = lab.site(RULES, pages)
    requests = [rendered(site.url("/go")), rendered(site.url(), ["click", "a"])]
    crawl = lab.crawl(requests, ROBOTS_PLUS_PURPOSES="ai-train", **chromium)
    assert crawl.urls("item") == [busy.url()]
    first, second = (visit for visit in busy.visits if visit.path == "/")
    assert second.at - first.at >= 3


def test_a_page_does_not_wait_for_its_own_turn_to_read_tdmrep(lab, chromium):
    www = lab.site(paced(0.1), host="www.shop.test")
    site = lab.site(paced(0.1), {"/": page(f'<img src="{www.url("/image")}">')}, host="shop.test")
    lab.crawl([rendered(site.url())], ROBOTS_PLUS_PURPOSES="ai-train", **chromium)
    assert "/image" in www.paths


def test_a_kept_page_stays_guarded(lab, chromium):
    site = lab.site(paced(0.5))
    kept = {"playwright_include_page": True, "go_on_to": [*site.urls(2), site.url("/private")]}
    crawl = lab.crawl([rendered(site.url(), **kept)], **chromium)
    assert crawl.urls("refused") == [site.url("/private")]
    assert forbidden(site) == set()
    site.log = [arrival for arrival in site.log if arrival.path != "/favicon.ico"]
    assert len(site.paths) == 3
    assert min(site.gaps) >= 0.5


ONE_PAGE = {"PLAYWRIGHT_MAX_PAGES_PER_CONTEXT": 1}
KEPT = {"playwright_include_page": True, "go_on_to": []}


@pytest.mark.parametrize("body", ["no", ""])
def test_requests_that_wait_for_a_page_keep_a_pause_that_begins_meanwhile(lab, chromium, body):
    site = lab.site(RULES, {"/": [Answer(body, 429, {"Retry-After": 2}), page("<h1>yes</h1>")]})
    requests = [rendered(site.url(), ["read_the_heading"], **KEPT) for _ in range(2)]
    requests[1]["dont_filter"] = True
    crawl = lab.crawl(requests, ROBOTS_PLUS_BACKOFF=False, **ONE_PAGE, **chromium)
    refused, *later = (visit.at for visit in site.visits if visit.path == "/")
    assert len(later) == len(crawl.notes("page")) == 2
    assert later[0] - refused >= 2


def test_a_page_method_keeps_the_time_that_its_own_page_names(lab, chromium):
    refusal = Answer(links("/next"), 503, {"Retry-After": 2, "Content-Type": "text/html"})
    site = lab.site(RULES, {"/": refusal})
    lab.crawl([rendered(site.url(), ["click", "a"])], RETRY_TIMES=0, **chromium)
    times = {visit.path: visit.at for visit in site.visits}
    assert times["/next"] - times["/"] >= 2


def test_that_time_runs_once_and_from_the_answer(lab, chromium):
    site = lab.site(RULES, {"/": Answer("no", 503, {"Retry-After": 1})})
    request = rendered(site.url(), ["evaluate", "fetch('/later').then(() => 1)"])
    trail = lab.folder / "trail.jsonl"
    lab.crawl([request], RETRY_TIMES=0, ROBOTS_PLUS_REPORT=str(trail), **chromium)
    events = map(json.loads, trail.read_text().splitlines())
    urls = [one["url"] for one in events if one["event"] == "pause" or "/later" in str(one)]
    assert urls == [site.url(""), site.url("/later")]


def test_if_that_time_is_long_the_page_is_retried(lab, chromium):
    refusal = Answer(links("/next"), 429, {"Retry-After": 1000, "Content-Type": "text/html"})
    site, job = lab.site(RULES, {"/": refusal}), str(lab.folder / "job")
    request = rendered(site.url(), ["click", "a"])
    crawl = lab.crawl([request], JOBDIR=job, ROBOTS_PLUS_MAX_PAUSE=1, **chromium)
    assert (crawl.end["reason"], crawl.reasons) == ("robots_deferred", [])
    assert "/next" not in site.paths


def test_a_retry_does_not_keep_its_page_through_a_pause(lab, chromium):
    busy = lab.site(RULES, {"/": Answer("no", 429, {"Retry-After": 200})})
    other = lab.site(Answer(RULES, after=0.3))
    requests = [rendered(site.url(), **KEPT) for site in (busy, other)]
    crawl = lab.start(requests, **ONE_PAGE, **chromium)
    eventually(lambda: crawl.notes("page"))
    assert crawl.interrupt().urls("page") == [other.url()]


def test_a_kept_page_gets_the_turn_of_a_request_that_waits_for_that_page(lab, chromium):
    site = lab.site(paced(0.1))
    keeper = rendered(site.url(), **KEPT | {"go_on_to": site.urls(3)})
    crawl = lab.crawl([keeper, rendered(site.url("/next"))], **ONE_PAGE, **chromium)
    site.log = [arrival for arrival in site.log if arrival.path != "/favicon.ico"]
    assert site.paths == ["/", "/page0", "/page1", "/page2", "/next"]
    assert min(site.gaps) >= 0.1
    assert crawl.stats["robots_plus/paced_requests"] == 5


def test_a_stop_keeps_a_page_whose_click_waits_unless_it_has_sent_a_form(lab, chromium):
    link = page('<a href="/next" onclick="fetch(`/clicked`)">next</a>')
    site, shop = (lab.site(paced(200), {"/": link}) for _ in range(2))
    form = lab.site(RULES, {"/": page(f'<form method=post action="{shop.url()}"><button>')})
    requests = [
        rendered(site.url(), ["click", "a"], **KEPT),
        rendered(form.url(), ["click", "button"], ["click", "a"]),
    ]
    job = {"JOBDIR": str(lab.folder / "job")}
    crawl = lab.start(requests, **job, **chromium)
    eventually(lambda: "/clicked" in site.paths and "/clicked" in shop.paths)
    assert crawl.interrupt().notes("page") == []
    assert crawl.reasons == ["shutdown"]
    resumed = lab.crawl(ROBOTS_PLUS_OBEY_CRAWL_DELAY=False, **job, **chromium)
    assert resumed.urls("page") == [site.url("/next")]


def test_only_the_page_that_is_showing_counts(lab, chromium):
    no_index = {"X-Robots-Tag": "noindex"}
    pages = {
        "/list": page("<script>history.replaceState(0, '', '/private-view')</script>"),
        "/search": Answer(links("/article"), headers={"Content-Type": "text/html", **no_index}),
        "/report": page(links("/data")),
        "/data": Answer("PK", headers={"Content-Type": "application/zip", **no_index}),
    }
    site = lab.site(RULES, pages)
    requests = [rendered(site.url(path), ["click", "a"]) for path in ("/search", "/report")]
    requests.append(rendered(site.url("/list")))
    crawl = lab.crawl(requests, ROBOTS_PLUS_PURPOSES="search", **chromium)
    assert crawl.urls("item") == list(map(site.url, ["/article", "/private-view", "/report"]))
    assert forbidden(site) == set()


def test_failing_and_countless_third_parties_stall_no_render(lab, chromium):
    down, many = lab.site(Answer(status=503)), [lab.site(RULES) for _ in range(300)]
    html = "".join(f'<img src="{one.url("/image")}">' for one in (down, *many))
    crawl = lab.crawl([rendered(lab.site(RULES, {"/": page(html)}).url())], **chromium)
    assert len(crawl.notes("page")) == 1
    assert down.paths == []
    assert 190 < sum(len(one.fetches) for one in many) <= 200


def test_the_users_own_hooks_work_and_subresources_can_be_left_alone(lab, chromium):
    site = lab.site(RULES, {"/": page('<img src="/private"><img src="/a.woff">')})
    request = rendered(site.url(), playwright_page_init_callback=f"{SPIDERS}.note_page")
    own = {"PLAYWRIGHT_ABORT_REQUEST": f"{SPIDERS}.is_a_font"}
    crawl = lab.crawl([request], ROBOTS_PLUS_CHECK_SUBRESOURCES=False, **own, **chromium)
    assert "/private" in site.paths
    assert "/a.woff" not in site.paths
    assert crawl.urls("callback") == [site.url()]


def test_the_final_url_of_any_handler_is_checked(either):
    site, other = either.site(RULES), either.site(RULES)
    requests = [interfere(site.url(p), "end at", other.url(p)) for p in ("/a", "/x/../private")]
    requests[1]["url"] = site.url("/b")
    crawl = either.crawl(requests, DOWNLOADER_MIDDLEWARES={INTERFERING: 700})
    assert crawl.urls("page") == [other.url("/a")]
    assert crawl.reasons == ["disallowed"]


def test_playwright_is_not_imported():
    code = "import sys, scrapy_robots_plus.crawl.middleware; print(*sys.modules)"
    assert "playwright" not in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_terms_hold_and_each_request_is_signed(lab, chromium):
    stopped = lab.site(RULES)
    html = f"""<img src="/private-agreed"><img src="/mine"><img src="/go">
        <img src="{stopped.url("/image")}">"""
    site = lab.site(RULES, {"/": page(html), "/go": redirect("/there")})
    terms = {
        site.host: {"allow": ["/private-agreed"], "disallow": ["/mine"]},
        stopped.host: {"disallow": ["/"]},
    }
    requests = [rendered(site.url()), rendered(site.url("/"), dont_obey_robotstxt=True)]
    requests[1]["dont_filter"] = True
    lab.crawl(requests, ROBOTS_PLUS_SITES=terms, **chromium, **signing(lab.folder))
    assert set(site.paths) - {"/favicon.ico"} == {"/", "/private-agreed", "/go", "/there"}
    assert not stopped.log
    assert_signed(lab.folder, site)
