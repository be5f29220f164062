"""Crawls 500 misbehaving sites, with a pause and a resume, and judges by the sites' own logs."""

import random
import re
from argparse import ArgumentParser
from collections import Counter
from itertools import pairwise

from tests.lab import RESET, Answer, eventually, redirect

from .tools import allow_many_files, new_lab

SITES, PAGES = 500, 16
FOLDERS = "abcd"
# An answer takes a moment to be read, and a request that is already on its way cannot be recalled.
IN_TRANSIT = 1.0


class Misbehaving:
    def __init__(self, lab, seed):
        self.rng = random.Random(seed)
        self.is_dead = self.rng.random() < 0.03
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
        self.versions.append((arrival, *self.rules))
        return "User-agent: *\nDisallow: /{}/\nCrawl-delay: {}\n".format(*self.rules)

    def page(self, arrival):
        luck = self.rng.random()
        if luck < 0.1:
            answer = self.trouble()
            if answer is not RESET and answer.headers:
                self.pauses.append((arrival, answer.headers["Retry-After"]))
            return answer
        if luck < 0.2:
            return redirect(f"/{self.rng.choice(FOLDERS)}{arrival.path}")
        return Answer("text", after=self.rng.random() / 10)

    def versions_in_force(self, at):
        """The last file that the crawler had surely read by then, and any sent since."""
        sent = [version for version in self.versions if version[0].at < at]
        read = sum(version[0].at < at - IN_TRANSIT for version in sent)
        return sent[max(read - 1, 0) :]

    def judge(self):
        visits = [visit for visit in self.site.visits if visit.path != "/moved.txt"]
        found = Counter(requests=len(visits))
        for visit in visits:
            versions = self.versions_in_force(visit.at)
            found["forbidden"] += all(visit.path.startswith(f"/{one[1]}/") for one in versions)
            found["early"] += any(
                IN_TRANSIT < visit.at - asked.at < seconds for asked, seconds in self.pauses
            )
        for earlier, later in pairwise(visits):
            versions = self.versions_in_force(earlier.at) + self.versions_in_force(later.at)
            found["early"] += later.at - earlier.at < min((one[2] for one in versions), default=0)
        return found


def main():
    parser = ArgumentParser("soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    allow_many_files()
    with new_lab() as lab:
        sites = [Misbehaving(lab, f"{seed} {number}") for number in range(SITES)]
        urls = [one.site.url(f"/{FOLDERS[n % 4]}/{n}") for one in sites for n in range(PAGES)]
        settings = {
            "JOBDIR": str(lab.folder / "job"),
            "CONCURRENT_REQUESTS": 64,
            "DOWNLOAD_TIMEOUT": 3,
            "ROBOTS_PLUS_FETCH_TIMEOUT": 3,
            "ROBOTS_PLUS_CACHE_TTL": 10,
            "ROBOTS_PLUS_CACHE_SIZE": 100,
        }
        first = lab.start(urls, **settings)
        eventually(lambda: first.notes("started"), 300)
        eventually(lambda: len(first.notes("page")) > len(urls) / 3, 300)
        first.interrupt(30)
        second = lab.start(**settings).finish(900)
        runs = [run.notes("page") + run.notes("error") for run in (first, second)]

    found = sum((one.judge() for one in sites), Counter())
    # A redirect keeps the site and the page's number.
    ends = Counter(re.sub(r"(/[a-d])+/", "/", note["url"]) for notes in runs for note in notes)
    lost = sum(re.sub(r"/[a-d]/", "/", url) not in ends for url in urls)
    twice = sum(times > 1 for times in ends.values())
    outcomes = Counter(note.get("reason", "fetched") for notes in runs for note in notes)
    print(f"{len(urls)} URLs: {len(runs[0])} ended before the pause, {len(runs[1])} after it")
    print(f"Outcomes: {dict(outcomes.most_common())}")
    print(
        f"{found['requests']} page requests reached {SITES} sites: {found['forbidden']} forbidden, "
        f"{found['early']} early. URLs lost: {lost}, ended twice: {twice}"
    )
    return bool(found["forbidden"] or found["early"] or lost or twice or not runs[1])


if __name__ == "__main__":
    raise SystemExit(main())
