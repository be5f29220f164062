"""How `verify` grows with a trail, and a lookup with the number of terms."""

import json
import os
import subprocess
import sys
import time
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import timeit

from scrapy_robots_plus.features.terms.source import SiteTerms
from scrapy_robots_plus.urls import site_of

from .fuzz import RUN
from .tools import heading, row


def events(sites, lines):
    """Each site has a file of its own with 30 rules, and the sites come round in turn."""
    yield {"event": "run", **RUN}
    digests = []
    for site in range(sites):
        rules = "".join(f"Disallow: /private-{site}-{n}/\n" for n in range(30))
        text = f"User-agent: *\nCrawl-delay: 1\n{rules}"
        digests.append(sha256(text.encode()).hexdigest())
        about = {"status": 200, "charset": None, "truncated": False, "text": text}
        yield {"event": "rules", "url": f"https://site{site}.test", "sha256": digests[-1], **about}
    for number in range(lines - sites):
        turn, site = divmod(number, sites)
        yield {
            "event": "request",
            "url": f"https://site{site}.test/page/{number}",
            "agent": "bot",
            "sha256": digests[site],
            "started": 2 * turn,
            "ended": 2 * turn,
        }


def run_verify():
    heading("Lines", "Sites", "CPU", "For each line", "Peak memory")
    for lines, sites in (100_000, 1900), (100_000, 2100), (100_000, 10_000), (10**6, 100_000):
        with TemporaryDirectory() as folder:
            with Path(folder, "trail.jsonl").open("w") as file:
                for event in events(sites, lines):
                    print(json.dumps({"time": "", "run": "a", **event}), file=file)
            command = [sys.executable, "-m", "scrapy_robots_plus", "verify", file.name]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, used = os.wait4(process.pid, 0)
            assert status == 0
        cpu = used.ru_utime + used.ru_stime
        each, memory = f"{cpu / lines * 1e6:.0f} µs", f"{used.ru_maxrss // 1024} MiB"
        row(f"{lines:,}", f"{sites:,}", f"{cpu:.1f} s", each, memory)


def run_terms():
    heading("Entries", "Reading the file", "One lookup")
    for count in 10, 100_000:
        with TemporaryDirectory() as folder:
            file = Path(folder, "sites.toml")
            file.write_text("".join(f'["site{n}.test"]\ndisallow = ["/"]\n' for n in range(count)))
            began, terms = time.process_time(), SiteTerms(file)
        seconds, site = time.process_time() - began, site_of("https://site5.test/")
        lookup = timeit(lambda terms=terms, site=site: terms.of(site), number=10_000) * 100
        row(f"{count:,}", f"{seconds:.2f} s", f"{lookup:.1f} µs")
