"""Stock Scrapy, AutoThrottle and the plugin against rate limiters that name no delay."""

import random
import shutil
import subprocess
from contextlib import contextmanager
from functools import partial

from tests.lab import ADDON, STOCK, Answer, eventually
from tests.lab.answers import RULES
from tests.lab.limiters import FixedWindow, TokenBucket, ratelimit_header
from tests.lab.redis_server import free_port, is_listening
from tests.lab.simulation import Simulation

from .tools import heading, new_lab, row

SUBJECTS = {
    "stock": STOCK,
    "AutoThrottle": {**STOCK, "AUTOTHROTTLE_ENABLED": True},
    "plugin": ADDON,
}
SIMULATED_PAGES, PAGES = 1000, 200
RATES = {"20/min": (20, 60), "2/s": (20, 10), "10/s": (100, 10), "50/s": (50, 1)}
KINDS = {
    "bucket of 1": lambda count, seconds, **more: TokenBucket(count / seconds, 1, **more),
    "bucket of 10": lambda count, seconds, **more: TokenBucket(count / seconds, 10, **more),
    "bucket of 3, 503": lambda count, seconds, **more: TokenBucket(
        count / seconds, 3, status=503, **more
    ),
    "window": FixedWindow,
    "window, announced": partial(FixedWindow, announce=ratelimit_header),
}
NGINX = """daemon off; master_process off; pid nginx.pid; error_log /dev/null; events {{}}
http {{
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
    scgi_temp_path .;
    log_format times '$msec $status';
    limit_req_zone $binary_remote_addr zone=pages:1m rate=5r/s;
    server {{
        listen 127.0.0.1:{port};
        location = /robots.txt {{ access_log off; return 404; }}
        location / {{ access_log pages.log times; limit_req zone=pages; empty_gif; }}
    }}
}}"""


def simulate(limiter, setup=ADDON, pages=SIMULATED_PAGES, **settings):
    """The pages lost, and the seconds taken."""
    with Simulation(None, setup) as simulation:
        site = simulation.site(RULES, {"*": limiter})
        crawl = simulation.crawl(site.urls(pages), LOGSTATS_INTERVAL=0, **settings)
    return pages - len(crawl.pages), site.visits[-1].at - site.visits[0].at


def run_simulated():
    heading(
        "Limiter", "Rate", "Lost", "Refusals, fast answers", "slow", "Time / least, fast", "slow"
    )
    for kind, make in KINDS.items():
        for rate, (count, seconds) in RATES.items():
            # A slow answer takes as long as four requests may.
            limiters = [make(count, seconds, after=after) for after in (0, 4 * seconds / count)]
            runs = [simulate(limiter) for limiter in limiters]
            least = limiters[0].least_seconds(SIMULATED_PAGES)
            refusals = (f"{limiter.refused / SIMULATED_PAGES:.1%}" for limiter in limiters)
            times = (f"{took / least:.2f}x" for _, took in runs)
            row(kind, rate, sum(lost for lost, _ in runs), *refusals, *times)


def run_flaky():
    def took(setup, seed):
        luck = random.Random(seed).random
        return simulate(
            lambda _: Answer(status=503 if luck() < 0.01 else 200, after=0.1), setup, 10_000
        )[1]

    heading("1% of answers are 503", "Time against stock")
    row(
        "50,000 pages",
        f"{sum(took(ADDON, n) for n in range(5)) / sum(took(STOCK, n) for n in range(5)):.2f}x",
    )


@contextmanager
def nginx(lab, program):
    port = free_port()
    (lab.folder / "nginx.conf").write_text(NGINX.format(port=port))
    with subprocess.Popen(
        [program, "-p", lab.folder, "-c", "nginx.conf", "-e", "stderr"]
    ) as server:
        try:
            eventually(lambda: is_listening(port))
            yield [f"http://127.0.0.1:{port}/{number}" for number in range(PAGES)]
        finally:
            server.terminate()


def report(kind, subject, crawl, times, least):
    delivered = len(crawl.notes("page"))
    ratio = f"{(times[-1] - times[0]) / least:.2f}x"
    row(kind, subject, PAGES - delivered, len(times) - delivered, ratio)


def run_real():
    heading("Limiter", "With", "Pages lost", "Refusals", "Time / least")
    limiters = {
        "token bucket, 5/s": partial(TokenBucket, 5, 3),
        "window, 20 in 4 s": partial(FixedWindow, 20, 4),
    }
    for kind, make in limiters.items():
        for subject, setup in SUBJECTS.items():
            with new_lab() as lab:
                site = lab.site(RULES, {"*": (limiter := make())})
                crawl = lab.start(site.urls(PAGES), setup).finish(900)
                times = [visit.at for visit in site.visits]
                report(kind, subject, crawl, times, limiter.least_seconds(PAGES))
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    for subject, setup in SUBJECTS.items() if program else ():
        with new_lab() as lab, nginx(lab, program) as urls:
            crawl = lab.start(urls, setup).finish(900)
            times = sorted(map(float, (lab.folder / "pages.log").read_text().split()[::2]))
            report("nginx limit_req, 5/s", subject, crawl, times, (PAGES - 1) / 5)


def run_real_and_flaky():
    heading("A fifth of answers are 503, at random", "Pages lost, of 1,000", "Time")
    for subject, setup in SUBJECTS.items():
        luck = random.Random(0).random

        def answer(arrival, luck=luck):
            return Answer(status=503 if luck() < 0.2 else 200, after=0.05)

        with new_lab() as lab:
            crawl = lab.start(lab.site(RULES, {"*": answer}).urls(1000), setup).finish(900)
            row(subject, 1000 - len(crawl.notes("page")), f"{crawl.end['seconds']:.1f} s")


def run():
    run_simulated()
    run_flaky()
    run_real()
    run_real_and_flaky()
