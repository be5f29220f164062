"""The robots-plus command. It never imports Scrapy."""

import argparse
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from .terminal import run

JSON_HELP = "print JSON instead of text"


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    # Imported late, because every `scrapy` command loads this package, by way of our own.
    command = import_module(f".{options.command.replace('-', '_')}", __name__)
    return run(lambda: command.run(options))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("robots-plus", description="Find out what a robots.txt says.")
    parser.add_argument("--version", action="version", version=version("scrapy-robots-plus"))
    commands = parser.add_subparsers(dest="command", required=True)

    check = commands.add_parser(
        "check",
        help="say whether URLs may be crawled, and why",
        epilog="Exits 0 if all are allowed, 1 if any is not, 2 for a wrong call, URL or file.",
    )
    check.add_argument(
        "urls", nargs="*", metavar="URL|LIST", help="default: a list on standard input"
    )
    check.add_argument("--column", help='where a list has its URLs: a name, a number, or "line"')
    check.add_argument("--purpose", action="append", help="search, ai-input or ai-train")
    check.add_argument("--file", help="go by this robots.txt file, and fetch nothing")
    show = commands.add_parser("show", help="print the merged groups, sitemaps and comments")
    lint = commands.add_parser(
        "lint",
        help="list mistakes in a robots.txt",
        epilog="Exits 0 if there are none, 1 if there are, 2 if it cannot be read.",
    )
    for command in (show, lint):
        command.add_argument("source", metavar="SITE|FILE", help="- is standard input")
    check.add_argument(
        "--agent", action="append", help="a User-Agent; repeat it for a table (default: only *)"
    )
    show.add_argument("--agent", help="show only the group that covers this User-Agent")
    verify = commands.add_parser(
        "verify",
        help="work out every verdict and gap in audit trails again",
        epilog="Exits 0 if all hold, 1 if any does not, 2 for a file that cannot be read.",
    )
    verify.add_argument("trails", nargs="+", metavar="TRAIL")
    status = commands.add_parser("status", help="show a fleet's workers, queue and slowest sites")
    hand_back = commands.add_parser(
        "hand-back", help="move a fleet's requests to scrapy-redis's own queue"
    )
    for command in (status, hand_back):
        command.add_argument("store_url", metavar="STORE_URL", help="such as redis://host:6379/0")
        command.add_argument("--key", help="only this queue, such as myspider:requests")
    for command in (check, show, lint, verify, status):
        command.add_argument("--json", action="store_true", help=JSON_HELP)
    return parser
