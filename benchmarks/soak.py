"""Crawls misbehaving sites through stops, kills and outages, and judges by the sites' own logs."""

import json
import random
import re
import resource
import signal
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections import Counter
from functools import partial
from itertools import pairwise

from tests.crawls.common import with_files
from tests.lab import RESET, Answer, RedisServer, eventually, redirect
from tests.lab.answers import paced
from tests.lab.limiters import TokenBucket
from tests.lab.redis_server import SCRAPY_REDIS

from .tools import allow_many_files, new_lab

SITES, PAGES, BUDGET = 300, 16, 6
FOLDERS = "abcd"
LONG_PAUSE, LONGEST_FOR_HOST = 86400, 60
# An answer takes a moment to be read, and a request that is already on its way cannot be recalled.
IN_TRANSIT = 1.0
SETTINGS = {
    "CONCURRENT_REQUESTS": 64,
    "DOWNLOAD_TIMEOUT": 3,
    "ROBOTS_PLUS_FETCH_TIMEOUT": 3,
    "ROBOTS_PLUS_CACHE_TTL": 10,
    "ROBOTS_PLUS_CACHE_SIZE": 100,
    "ROBOTS_PLUS_MAX_PAUSE": 60,
    "ROBOTS_PLUS_REPORT": "trail.jsonl",
}


class Unshared:
    """The times at which what a site said could not reach the store, and so other processes."""

    def __init__(self):
        self._spans, self.crashed = [], set()

    def __contains__(self, at):
        return any(begins - IN_TRANSIT <= at <= ends for begins, ends in self._spans)

    def kill(self, run):
        self._spans.append((time.monotonic(), time.monotonic()))
        run.kill()

    def note_crash(self, run):
        """It may be noticed late, so the run's last write says when it was."""
        self.crashed.add(run)
        age = time.time() - (run.folder / "trail.jsonl").stat().st_mtime
        self._spans.append((time.monotonic() - age, time.monotonic() - age + IN_TRANSIT))

    def freeze(self, server, seconds):
        self._spans.append((time.monotonic(), time.monotonic() + seconds + IN_TRANSIT))
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        server.process.send_signal(signal.SIGCONT)


class Misbehaving:
    def __init__(self, lab, seed):
        self.rng = random.Random(seed)
        self.is_dead = self.rng.random() < 0.03
        self.limiter = TokenBucket(1, 2) if self.rng.random() < 0.1 else None
        self.closes_for_a_day = self.rng.random() < 0.03
        self.error_share = self.rng.choice([0, 0, 0, 0.2])
        self.broken_folder = self.rng.choice(FOLDERS) if self.rng.random() < 0.05 else None
        self.versions = []  # each file that was served: its arrival, closed folder and delay
        self.pauses = []  # each Retry-After: its arrival and seconds
        self.rules = self.new_rules()
        self.site = lab.site(self.robots, {"/moved.txt": self.serve_rules, "*": self.page})

    def new_rules(self):
        return self.rng.choice(FOLDERS), self.rng.choice([0, 0, 0.5, 1, 2])

    def trouble(self):
        busy = Answer(status=self.rng.choice([429, 503]), headers={"Retry-After": 3})
        return self.rng.choice([RESET, Answer(after=600), Answer(status=500), busy, busy])

    def robots(self, arrival):
        if self.is_dead or self.rng.random() < 0.2:
            return self.trouble()
        return redirect("/moved.txt") if self.rng.random() < 0.2 else self.serve_rules(arrival)

    def serve_rules(self, arrival):
        if self.rng.random() < 0.3:
            self.rules = self.new_rules()
        # A crawl takes no rules from a fetch that only tests a site's health.
        if arrival.headers.get("cache-control") != "no-cache":
            self.versions.append((arrival, *self.rules))
        return "User-agent: *\nDisallow: /{}/\nCrawl-delay: {}\n".format(*self.rules)

    def page(self, arrival):
        luck = self.rng.random()
        if self.closes_for_a_day and len(self.site.visits) > 4:
            self.pauses.append((arrival, LONG_PAUSE))
            return Answer(status=503, headers={"Retry-After": LONG_PAUSE})
        if self.limiter:
            return self.limiter(arrival)
        if arrival.path[1] == self.broken_folder or self.rng.random() < self.error_share:
            return Answer(status=502)
        if luck < 0.1:
            answer = self.trouble()
            if answer is not RESET and answer.headers:
                self.pauses.append((arrival, answer.headers["Retry-After"]))
            return answer
        if luck < 0.2:
            return redirect(f"/{self.rng.choice(FOLDERS)}{arrival.path}")
        return Answer("text", after=self.rng.random() / 10)

    def versions_in_force(self, at, unshared):
        """The last file that the crawler had surely read by then, and any sent since."""
        sent = [version for version in self.versions if version[0].at < at]
        read = [n for n, (one, *_) in enumerate(sent) if one.at < at - IN_TRANSIT]
        return sent[max((n for n in read if sent[n][0].at not in unshared), default=0) :]

    def has_unshared_pause(self, unshared):
        return any(asked.at in unshared for asked, _ in self.pauses)

    @property
    def page_visits(self):
        return [visit for visit in self.site.visits if visit.path != "/moved.txt"]

    def faults(self, unshared):
        """Each is "forbidden" or "early", with the visit and what it went against."""
        for visit in self.page_visits:
            versions = self.versions_in_force(visit.at, unshared)
            if all(visit.path.startswith(f"/{one[1]}/") for one in versions):
                yield "forbidden", visit, f"under {len(versions)} files"
            for asked, named in self.pauses:
                seconds = named if visit.path == asked.path else min(named, LONGEST_FOR_HOST)
                if IN_TRANSIT < visit.at - asked.at < seconds and asked.at not in unshared:
                    yield "early", visit, f"{visit.at - asked.at:.2f} s into a pause of {seconds} s"
        for earlier, later in pairwise(self.page_visits):
            versions = [
                one for at in (earlier.at, later.at) for one in self.versions_in_force(at, unshared)
            ]
            gap, delay = later.at - earlier.at, min((one[2] for one in versions), default=0)
            if gap < delay:
                yield "early", later, f"{gap:.2f} s into a delay of {delay} s"


class Limited:
    """Ten sites have a budget, and ten are outside their hours for as long as the soak runs."""

    def __init__(self, lab):
        self.budgeted = [lab.site(paced(0.5)) for _ in range(10)]
        self.closed = [lab.site(paced(0.5)) for _ in range(10)]
        hour = time.gmtime().tm_hour
        hours = f"{(hour + 6) % 24}:00-{(hour + 8) % 24}:00"
        self.terms = {site.host: {"max_pages": BUDGET} for site in self.budgeted}
        self.terms |= {site.host: {"hours": hours} for site in self.closed}
        self.urls = [url for site in self.budgeted + self.closed for url in site.urls(PAGES)]

    def faults(self):
        """A request that was under way at a kill is sent again, so pages count once each."""
        overrun = sum(max(len(set(site.paths)) - BUDGET, 0) for site in self.budgeted)
        return overrun, sum(len(site.log) for site in self.closed)


def pages_of(runs):
    return sum(len(run.notes("page")) for run in runs)


def lose_the_network(lab):
    lab.web.is_down = True
    time.sleep(15)
    lab.web.is_down = False


def fill_the_disk(lab, run):
    """No file of the run's can grow past the feed's next item, so it must stop by itself."""
    feed = lab.folder / "items.jsonl"
    with feed.open("a") as file:  # Blank lines make the feed the largest file.
        file.write((" " * 999 + "\n") * 50_000)
    limit = feed.stat().st_size + 20
    resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, (limit, limit))
    eventually(lambda: run.process.exitcode is not None, 400)
    assert run.process.exitcode or "Cannot write the feed" in run.log


def restart_if_crashed(lab, runs, unshared, requests, settings):
    """As a supervisor would. The page /crash ends the process that parses it."""
    for run in runs[:]:
        if run.process.exitcode == 1 and run not in unshared.crashed:
            unshared.note_crash(run)
            runs.append(lab.start(requests, **settings))


def crashing_page(lab):
    """Its retries outlast the loss of the network, so that it is sure to be fetched."""
    return {"url": lab.site().url("/crash"), "meta": {"max_retry_times": 1000}}


def with_feed(lab):
    return {"FEEDS": {str(lab.folder / "items.jsonl"): {"format": "jsonlines"}}}


def interrupt(run):
    run.interrupt(120, clean=False)


def crawl_as_a_job(lab, requests, rng, unshared):
    """Stopped once, killed twice, out of space once and cut off once."""
    settings = {**SETTINGS, **with_files(lab), **with_feed(lab), "JOBDIR": str(lab.folder / "job")}
    runs = []

    def until(condition, seconds=300):
        supervise = partial(restart_if_crashed, lab, runs, unshared, requests, settings)
        eventually(lambda: supervise() or condition(), seconds)

    for step, end in enumerate(
        [unshared.kill, interrupt, partial(fill_the_disk, lab), unshared.kill], 1
    ):
        runs.append(lab.start(requests, **settings))
        goal = len(requests) * (step + rng.random()) / 10
        until(lambda goal=goal: pages_of(runs) > goal)
        end(runs[-1])
        if runs[-1].process.exitcode == 1:  # The next run takes its place, so none is started.
            unshared.note_crash(runs[-1])
    runs.append(lab.start(requests, **settings))
    until(lambda: runs[-1].notes("page"))
    lose_the_network(lab)
    until(lambda: runs[-1].process.exitcode == 0, 1200)
    return runs, settings


def crawl_as_a_fleet(lab, requests, rng, unshared, server):
    """Three workers, of which two are killed and replaced. Redis freezes, and a disk fills."""
    settings = {**SETTINGS, **with_files(lab), **with_feed(lab), **SCRAPY_REDIS}
    settings["REDIS_URL"] = server.url
    runs = [lab.start(requests[number::3], **settings) for number in range(3)]
    eventually(lambda: all(run.notes("started") for run in runs), 300)
    runs.append(lab.start([crashing_page(lab)], **settings))

    def until(condition, seconds=300):
        supervise = partial(restart_if_crashed, lab, runs, unshared, (), settings)
        eventually(lambda: supervise() or condition(), seconds)

    for step in range(2):
        goal = len(requests) * (step + 1 + rng.random()) / 10
        until(lambda goal=goal: pages_of(runs) > goal)
        unshared.kill(next(run for run in runs if run.process.is_alive()))
        runs.append(lab.start(**settings))
    until(lambda: runs[-1].notes("started"))
    fill_the_disk(lab, next(run for run in runs if run.process.is_alive()))
    runs.append(lab.start(**settings))
    until(lambda: runs[-1].notes("started"))
    unshared.freeze(server, 10)
    lose_the_network(lab)
    until(
        lambda: all(
            run.process.exitcode not in (None, 1) or run in unshared.crashed for run in runs
        ),
        1200,
    )
    return runs, settings


def page_of(url):
    """A redirect keeps the site and the page's number."""
    return re.sub(r"(/[a-d])+/", "/", url)


def left_in_the_job(lab, settings):
    """One more run, whose first middleware takes every request instead of the network."""
    draining = {"DOWNLOADER_MIDDLEWARES": {"benchmarks.spiders.DropEverything": 1}}
    quiet = {
        "ROBOTS_PLUS_IGNORE_HOSTS": [f"site{n}.test" for n in range(SITES + 22)],
        "ROBOTS_PLUS_SITES": None,
        "ROBOTS_PLUS_REPORT": None,
    }
    return lab.start(**{**settings, **draining, **quiet}).finish(300, clean=False).urls("error")


def main():
    parser = ArgumentParser("soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fleet", action="store_true", help="with scrapy-redis, not JOBDIR")
    options = parser.parse_args()
    allow_many_files()
    unshared = Unshared()
    with new_lab() as lab:
        rng, media = random.Random(options.seed), lab.site(paced(0.2))
        sites = [Misbehaving(lab, f"{options.seed} {number}") for number in range(SITES)]
        urls = [one.site.url(f"/{FOLDERS[n % 4]}/{n}") for one in sites for n in range(PAGES)]
        files = {url: [media.url(f"/{n}")] for n, url in enumerate(rng.sample(urls, 100))}
        limited = Limited(lab)
        urls, SETTINGS["ROBOTS_PLUS_SITES"] = urls + limited.urls, limited.terms
        requests = [{"url": url, "meta": {"file_urls": files.get(url, [])}} for url in urls]
        if options.fleet:
            server = RedisServer(lab.folder)
            try:
                runs, settings = crawl_as_a_fleet(lab, requests, rng, unshared, server)
                left = left_in_the_job(lab, settings)
            finally:
                server.stop()
        else:
            requests.append(crashing_page(lab))
            runs, settings = crawl_as_a_job(lab, requests, rng, unshared)
            left = left_in_the_job(lab, settings)
        trails = [run.folder / "trail.jsonl" for run in runs]
        command = [sys.executable, "-m", "scrapy_robots_plus", "verify", *trails]
        verified = subprocess.run(command, capture_output=True, text=True)
        feed = (lab.folder / "items.jsonl").read_text().splitlines()
        notes = [
            *map(json.loads, filter(str.strip, feed)),
            *(note for run in runs for note in run.notes("error")),
        ]
        is_named = any("That request is moved to" in run.log for run in runs)
        tracebacks = [text for run in runs for text in run.log.split("Traceback")[1:]]

    found = Counter(early=sum(gap < 0.2 for gap in media.gaps))
    for one in sites:
        found["requests"] += len(one.page_visits)
        for kind, visit, why in one.faults(unshared):
            found[kind] += 1
            print(f"{one.site.url(visit.path)} was {kind}: {why}")
    ends = Counter(map(page_of, [note["url"] for note in notes] + left))
    lost = sum(page_of(url) not in ends for url in urls)
    outcomes = Counter(note.get("reason", "fetched") for note in notes)
    given_up = sum(outcomes[reason] for reason in ("unreachable", "delay_too_long", "overloaded"))
    # Where a pause could not be shared, verify is right to find requests within it.
    excused = [f"{one.site.origin}/" for one in sites if one.has_unshared_pause(unshared)]
    problems = [
        line
        for line in verified.stdout.splitlines()[:-1]
        if re.match(r"\S+:\d+: ", line)
        and not ("within a pause" in line and any(origin in line for origin in excused))
    ]
    ours = [
        text
        for text in tracebacks
        if "scrapy_robots_plus" in (end := text.partition("\n20")[0].rpartition("File ")[2])
        # A worker that starts while Redis is frozen stops with a message, as the manual says.
        and not re.search(r"SettingError: .*Timeout", end)
    ]
    print(
        f"{len(urls)} URLs. Outcomes: {dict(outcomes.most_common())}. Left in the job: {len(left)}"
    )
    print(
        f"{found['requests']} page requests reached {SITES} sites: {found['forbidden']} forbidden, "
        f"{found['early']} early. URLs lost: {lost + given_up}, "
        f"ended twice: {sum(times > 1 for times in ends.values())}"
    )
    print("Requests past a budget: {}, outside the hours: {}".format(*limited.faults()))
    print(f"Crashes: {len(unshared.crashed)}. The page was set aside: {is_named}")
    print(f"Problems of verify's that no unshared pause explains: {len(problems)}")
    print(f"verify: {verified.stdout[-2000:]}{verified.stderr}", *ours[:1], sep="")
    failures = found["forbidden"], found["early"], lost, given_up, problems, ours, not is_named
    return any(failures) or any(limited.faults()) or verified.returncode > 1


if __name__ == "__main__":
    raise SystemExit(main())
