"""python -m example.fleet REDIS_URL: two scrapy-redis workers share one site's Crawl-delay."""

import subprocess
import sys
from argparse import ArgumentParser

from example.site import Site


def main() -> int:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("redis_url", help="such as redis://localhost:6379/0")
    redis_url = parser.parse_args().redis_url
    site = Site("User-agent: *\nCrawl-delay: 0.5\n", {})
    command = [sys.executable, "-m", "scrapy", "crawl", "worker"]
    command += ["-a", f"url={site.url}", "-s", f"REDIS_URL={redis_url}"]
    workers = [subprocess.Popen(command) for _ in range(2)]
    status = max([worker.wait() for worker in workers])
    if status == 0:
        print(site.report())
    return status


if __name__ == "__main__":
    sys.exit(main())
