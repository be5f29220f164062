"""A real Chromium under scrapy-playwright, for which only the lab's names resolve."""

import shutil
from pathlib import Path

PROGRAM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    *("--disable-quic", "--disable-background-networking", "--disable-component-update"),
    *("--disable-sync", "--no-first-run", "--site-per-process"),
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.*",
]
LAUNCH = {"executable_path": str(Path(__file__).with_name("chromium")), "args": FLAGS}
SETTINGS = {
    "DOWNLOAD_HANDLERS": {"http": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"},
    "PLAYWRIGHT_LAUNCH_OPTIONS": LAUNCH,
    "SPIDER_MODULES": ["tests.lab.browser_spiders"],
}


def rendered(url, *methods, **meta):
    """Each method is a PageMethod's arguments."""
    return {"url": url, "meta": {"playwright": True, "methods": methods, **meta}}
