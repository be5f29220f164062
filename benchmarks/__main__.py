from argparse import ArgumentParser
from pathlib import Path

from . import (
    browser,
    calls,
    clients,
    costs,
    fleet,
    floor,
    growth,
    jobs,
    large_inputs,
    limits,
    parsers,
    politeness,
    queue,
)
from .tools import allow_many_files, hardware

BENCHMARKS = {
    "crawl": politeness.run,
    "parser": parsers.run,
    "queue": queue.run,
    "trap": queue.run_trap,
    "jobs": jobs.run,
    "browser": browser.run,
    "costs": costs.run,
    "calls": calls.run,
    "limits": limits.run,
    "floor": floor.run,
    "fleet": fleet.run,
    "clients": clients.run,
    "verify": large_inputs.run_verify,
    "terms": large_inputs.run_terms,
    "files": growth.run_files,
    "sites": growth.run_sites,
}

parser = ArgumentParser("benchmarks", description="Each prints Markdown tables.")
parser.add_argument("name", nargs="?", default="crawl", choices=BENCHMARKS)
parser.add_argument(
    "--folder", type=Path, help="robots.txt files for `parser` (default: generated)"
)
parser.add_argument("--first-seed", type=int, default=0, help="for `floor`")
parser.add_argument("--seeds", type=int, default=50, help="of each 1,000-page site in `floor`")
parser.add_argument("--webs", type=int, default=2000, help="mixed ones in `floor`")
parser.add_argument("--only", default="", help="the rows of `costs` that have this text")
options = parser.parse_args()
allow_many_files()
print(hardware())
arguments = {
    "costs": [options.only],
    "parser": [options.folder],
    "floor": [options.first_seed, options.seeds, options.webs],
}
BENCHMARKS[options.name](*arguments.get(options.name, []))
