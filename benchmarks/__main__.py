from argparse import ArgumentParser
from pathlib import Path

from . import browser, costs, fleet, growth, jobs, limits, parsers, politeness, queue
from .tools import allow_many_files, hardware

BENCHMARKS = {
    "crawl": politeness.run,
    "parser": parsers.run,
    "queue": queue.run,
    "jobs": jobs.run,
    "browser": browser.run,
    "costs": costs.run,
    "limits": limits.run,
    "fleet": fleet.run,
    "files": growth.run_files,
    "sites": growth.run_sites,
}

parser = ArgumentParser("benchmarks", description="Each prints Markdown tables.")
parser.add_argument("name", nargs="?", default="crawl", choices=BENCHMARKS)
parser.add_argument(
    "--folder", type=Path, help="robots.txt files for `parser` (default: generated)"
)
options = parser.parse_args()
allow_many_files()
print(hardware())
BENCHMARKS[options.name](*([options.folder] if options.name == "parser" else []))
