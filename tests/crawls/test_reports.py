"""The summary, the audit trail and the report page."""

import json
from hashlib import sha256

from ..lab import Answer, page
from ..lab.answers import paced

ROBOTS = paced(0.1) + "Disallow: /<script>x</script>\n"


def crawl_with_report(lab, name):
    site = lab.site(ROBOTS, {"/page0": page(X_Robots_Tag="noindex")})
    down = lab.site(Answer(status=503, headers={"Retry-After": 9999}))
    with_password = site.url("/private").replace("//", "//user:hunter2@")
    urls = [*site.urls(3), *site.urls(2, "/private"), with_password, down.url()]
    urls.append(site.url("/<script>x</script>"))
    crawl = lab.crawl(urls, ROBOTS_PLUS_REPORT=f"reports/{name}", ROBOTS_PLUS_PURPOSES=["search"])
    report = (crawl.folder / "reports" / name).read_text()
    assert "hunter2" not in report + crawl.log
    return site, crawl, report


def test_the_audit_trail_and_the_summary(lab):
    site, crawl, report = crawl_with_report(lab, "trail.jsonl")
    events = [json.loads(line) for line in report.splitlines()]
    fetches = {event["status"]: event for event in events if event["event"] == "fetch"}
    assert fetches[200]["sha256"] == sha256(ROBOTS.encode()).hexdigest()
    assert fetches[503]["error"] == "HTTP 503"
    drops = [(e["event"], e["reason"], e["line"] or 0) for e in events if "reason" in e]
    assert sorted(drops) == [
        *[("denial", "disallowed", 2)] * 3,
        ("denial", "disallowed", 4),
        ("denial", "unreachable", 0),
        ("dropped_item", "purpose", 0),
    ]
    summary = f"unreachable: 1, dropped: 6\n       3  {site.origin}  Disallow: /private (line 2)"
    assert f"sites paced: 1, sites {summary}" in crawl.log


def test_the_page_has_a_chart_and_no_markup_from_sites(lab):
    _, _, report = crawl_with_report(lab, "report.html")
    assert "<b>3</b>Disallow: /private (line 2)" in report
    assert "Disallow: /&lt;script&gt;x&lt;/script&gt;" in report
    assert "<script" not in report
    assert report.count("<svg") == 1
    assert "robots.txt: HTTP 503" in report


def test_drops_are_reported_even_when_robots_txt_is_not_obeyed(lab):
    site = lab.site("", {"/": page(X_Robots_Tag="noindex")})
    settings = {"ROBOTS_PLUS_PURPOSES": "search", "ROBOTS_PLUS_REPORT": "trail.jsonl"}
    crawl = lab.crawl([site.url()], ROBOTSTXT_OBEY=False, **settings)
    event = json.loads((crawl.folder / "trail.jsonl").read_text().splitlines()[-2])
    assert event["rule"] == "noindex (X-Robots-Tag header)"


def test_a_path_that_cannot_be_written_stops_the_crawl_at_start(lab):
    message = lab.refused(ROBOTS_PLUS_REPORT="plan.json/report.html")
    assert "ROBOTS_PLUS_REPORT must be a path that can be written" in message
