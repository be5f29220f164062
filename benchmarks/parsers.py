"""The parser beside Protego, urllib.robotparser and, if it is installed, fast-robotstxt."""

import gc
import random
import re
import time
import tracemalloc
from importlib.util import find_spec
from urllib.robotparser import RobotFileParser

from protego import Protego

from scrapy_robots_plus import RobotsTxt

from .tools import heading, row

AGENT = "BenchBot"
WORDS = ["admin", "cart", "search", "user", "api", "print", "tag", "feed", "login", "archive"]


# Each takes a file's bytes and gives a function of URL and agent.
def ours(content):
    return RobotsTxt.parse(content).can_fetch


def protego(content):
    return Protego.parse(content.decode("utf-8-sig", "ignore")).can_fetch


def standard_library(content):
    parser = RobotFileParser()
    try:
        parser.parse(content.decode("utf-8-sig", "ignore").splitlines())
    except ValueError:  # as it does on some real files
        parser.allow_all = True
    return lambda url, agent: parser.can_fetch(agent, url)


def fast_robotstxt(content):
    """It keeps no parsed form, and reads the file again for each URL."""
    from robotstxt import RobotsMatcher

    matcher, text = RobotsMatcher(), content.decode("utf-8-sig", "ignore")
    return lambda url, agent: matcher.is_allowed(text, agent, url)


def generate(rng):
    """A file of a few groups, with mostly short ones and the odd very long one."""
    lines = ["# robots.txt", "Sitemap: https://example.com/sitemap.xml"]
    for agent in [*(f"{word}bot" for word in rng.sample(WORDS, rng.randrange(5))), "*"]:
        lines += ["", f"User-agent: {agent}"]
        for number in range(1 + int(rng.lognormvariate(2.5, 1.2))):
            first, second = rng.sample(WORDS, 2)
            forms = [f"/{first}/{second}{number}/", f"/*?{first}{number}=", f"/{first}*.{second}$"]
            field = "Allow" if rng.random() < 0.1 else "Disallow"
            lines.append(f"{field}: {rng.choices(forms, [85, 12, 3])[0]}")
    return "\n".join(lines).encode()


def questions(content, rng):
    """Half of the URLs are near one of the file's rules."""
    near = [path.decode() for path in re.findall(rb"llow: *(/[\w/.?=-]*)", content)] or ["/"]
    paths = [rng.choice(near) if n % 2 else f"/{rng.choice(WORDS)}/story-" for n in range(50)]
    return [f"https://example.com{path}{number}" for number, path in enumerate(paths)]


def ready(parse, files):
    """The first question counts as parsing, since a parser may put work off until then."""
    askers = [parse(bytes(memoryview(content))) for content in files]
    for ask in askers:
        ask("https://example.com/", AGENT)
    return askers


def one_round(parse, files, urls):
    gc.collect()
    began = time.process_time()
    askers = ready(parse, files)
    parsed = time.process_time()
    for ask, some in zip(askers, urls, strict=True):
        for url in some:
            ask(url, AGENT)
    return (parsed - began) / len(files), (time.process_time() - parsed) / sum(map(len, urls))


def memory(parse, files):
    tracemalloc.start()
    askers = ready(parse, files)
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return size / len(askers)


def run(folder):
    rng = random.Random(0)
    if folder:
        files = [path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()]
        files = [content for content in files if len(content) <= 512000]
    else:
        files = [generate(rng) for _ in range(1000)]
    if not files:
        raise SystemExit(f"There are no files in {folder}")
    urls = [questions(content, rng) for content in files]
    parsers = {"RobotsTxt": ours, "Protego": protego, "urllib.robotparser": standard_library}
    if find_spec("robotstxt"):
        parsers["fast-robotstxt"] = fast_robotstxt
    rounds = [{name: one_round(parsers[name], files, urls) for name in parsers} for _ in range(5)]
    best = {name: [min(one[name][part] for one in rounds) for part in (0, 1)] for name in parsers}
    heading(f"{len(files):,} files", "Parse", "Match", "Python memory", "Speed against Protego")
    for name, (parse, match) in best.items():
        ratios = f"{best['Protego'][0] / parse:.1f}x, {best['Protego'][1] / match:.1f}x"
        size = f"{memory(parsers[name], files) / 1024:.1f} KiB"
        row(name, f"{parse * 1e6:.0f} µs", f"{match * 1e6:.2f} µs", size, ratios)
