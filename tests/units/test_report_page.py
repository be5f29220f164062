from scrapy_robots_plus.features.audit.report_page import Report, Run, SiteRecord


def test_the_page_stays_small_and_shows_the_sites_that_matter():
    sites = {f"https://site{number}.test": SiteRecord() for number in range(10000)}
    for site in sites.values():
        for second in range(40):
            site.add_paced_request(1, 2 * second, 2 * second + 0.5)
            site.add_drop(f"Disallow: /rule{second % 8}")
    sites["https://site9998.test"].add_paced_request(300, 999, 999)
    for number in range(100):
        sites["https://site9999.test"].add_drop(f"Disallow: /{number}")
    report = Report()
    report.sites, report.runs = sites, {"1": Run("<spider>", "Bot", [], "", "")}
    page = report.page()
    assert len(page) < 250_000
    assert "200 of 10,000 sites" in page
    assert "site9998.test" in page
    assert "site9999.test" in page
    assert "shortest 1.500 s" in page
    assert "<spider>" not in page
