"""Time and memory at the usual size and at ten times that."""

import gc
import time
import tracemalloc

from scrapy_robots_plus.core.rules.fetching import FetchedFile
from scrapy_robots_plus.core.rules.rules import Rules
from scrapy_robots_plus.features.purposes.policy import preferences
from tests.lab import ADDON, Answer
from tests.lab.answers import RULES

from .tools import CLOSING_PAGE, SPIDERS, heading, new_lab, row

ALL = "User-agent: *\n"


def fill(size, line):
    lines, length = [], 0
    while length < size:
        lines.append(line(len(lines)))
        length += len(lines[-1])
    return "".join(lines)


def lookalike(number):
    return "Disallow:" + f"{number:b}".replace("0", "*a").replace("1", "*b") + "*aaaab\n"


SHAPES = {
    "plain rules": lambda size: ALL + fill(size, "Disallow: /a{}\n".format),
    "wildcards": lambda size: ALL + fill(size, "Disallow:*a*a{}\n".format),
    "wildcards that nearly match": lambda size: ALL + fill(size, lookalike),
    "non-ASCII rules": lambda size: ALL + fill(size * 0.9, "Disallow: /é{}\n".format),
    "agents": lambda size: fill(size, "User-agent: bot{0}\nDisallow: /a{0}\n".format),
    "agents sharing rules": lambda size: (
        fill(size / 2, "User-agent: bot{}\n".format) + fill(size / 2, "Disallow: /a{}\n".format)
    ),
    "one agent, many groups": lambda size: fill(size, (ALL + "Disallow: /a{}\n").format),
    "delays and usage signals": lambda size: (
        ALL + fill(size, "Crawl-delay: {0}\nContent-Usage: /a{0} search=n\n".format)
    ),
    "HTML": lambda size: "<pre>" + ALL + fill(size, "<b>Disallow:</b> /a{}&amp;b<br>".format),
    "lists of agents": lambda size: fill(size, "User-agent: a{0} (like b), c{0}\n".format),
    "one line": lambda size: ALL + "Disallow: " + "/a*" * (size // 3),
    "one line of spaces": lambda size: ALL + "Disallow" + " " * size + "x: y",
}
LONG_URL = "https://h.test/" + "aaaab" + "a" * 9000 + "b" * 9000 + "%2F?%2F" * 285


def ask(rules, url, agent):
    """All that the middleware asks about one request."""
    began = time.process_time()
    rules.denial(url, agent)
    preferences(rules, url, agent)
    rules.delay_seconds(agent)
    return time.process_time() - began


def first_use(content):
    began = time.process_time()
    rules = Rules(FetchedFile("", 200, 0, content))
    ask(rules, "https://h.test/a1", "bot1")
    return rules, time.process_time() - began


def peak_memory(content):
    tracemalloc.start()
    first_use(content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def run_files():
    heading("2 MiB of", "First use", "Peak memory", "Growth", "Long URL", "New User-Agent")
    for name, shape in SHAPES.items():
        small, large = (shape(size).encode() for size in (2**21 // 10, 2**21))
        gc.collect()
        seconds = [
            min(first_use(content + b"\n" * n)[1] for n in (1, 2)) for content in (small, large)
        ]
        peaks = [peak_memory(content) for content in (small, large)]
        rules = first_use(large)[0]
        agents = sum(ask(rules, "https://h.test/z", f"bot{n}/1.0") for n in range(1000)) / 1000
        row(
            name,
            f"{seconds[1] * 1e3:.0f} ms",
            f"{peaks[1] / 2**20:.1f} MiB",
            f"{seconds[1] / seconds[0]:.0f}x, {peaks[1] / peaks[0]:.0f}x",
            f"{ask(rules, LONG_URL, 'bot1') * 1e3:.0f} ms",
            f"{agents * 1e3:.2f} ms",
        )


def run_sites():
    heading("Sites", "With", "robots.txt fetches", "CPU per site", "Peak memory")
    robots = Answer(RULES + "# padding\n" * 300, headers={"Connection": "close"})
    for size in (10_000, 100_000):
        for name, setup in {"no robots.txt handling": {}, "plugin": ADDON}.items():
            with new_lab() as lab:
                sites = [lab.site(robots, {"*": CLOSING_PAGE}) for _ in range(size)]
                spider = {"template": f"http://site{{}}.test:{lab.web.port}/", "count": size}
                end = (
                    lab.start([], setup, ["crawl", "counting"], spider, **SPIDERS).finish(3600).end
                )
            assert all(site.visits for site in sites)
            fetches = sum(len(site.fetches) for site in sites)
            cpu, memory = f"{end['cpu'] / size * 1e3:.2f} ms", f"{end['peak_kib'] / 1024:.0f} MiB"
            row(f"{size:,}", name, f"{fetches:,}", cpu, memory)
