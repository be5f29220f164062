"""Runs `robots-plus plan` on a small shop on this machine."""

from example.site import Site
from scrapy_robots_plus.cli import main

ROBOTS = """User-agent: *
Disallow: /admin/
Disallow: /*?sort=
Crawl-delay: 2
"""
PATHS = [
    *(f"/books/{number}" for number in range(1200)),
    *(f"/books?sort={order}" for order in ("price", "title", "year")),
    "/admin/users",
]

if __name__ == "__main__":
    site = Site(ROBOTS, {})
    entries = "".join(f"<url><loc>{site.url}{path}</loc></url>" for path in PATHS)
    site.pages["/sitemap.xml"] = f"<urlset>{entries}</urlset>"
    print(f"$ robots-plus plan {site.url}")
    raise SystemExit(main(["plan", site.url]))
