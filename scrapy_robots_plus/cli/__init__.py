"""The robots-plus command. It never imports Scrapy."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version
from pkgutil import resolve_name

from .terminal import run

COLUMN_HELP = 'where a list has its URLs: a name, a number, or "line"'
JSON_HELP = "print JSON instead of text"


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    # Import late, because every `scrapy` command loads this package through `scrapy robots`.
    return run(lambda: resolve_name(f"{__name__}.{options.function}")(options))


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
    plan = commands.add_parser(
        "plan",
        help="say what a crawl would get, and how long it would take",
        epilog="Exits 0, or 2 for a wrong call or a source that cannot be read.",
    )
    plan.add_argument(
        "sources", nargs="*", metavar="SITE|SITEMAP|LIST", help="default: a list on standard input"
    )
    for command in (check, plan):
        add = command.add_argument
        add("--agent", action="append", help="a User-Agent, or several in turn (default: only *)")
        add("--column", help=COLUMN_HELP)
        add("--purpose", action="append", help="search, ai-input or ai-train")
        add("--also-obey", action="append", metavar="NAME", help="such as GPTBot")
        add("--file", action="append", help="go by this robots.txt; check can compare two")
        add("--sites", metavar="FILE", help="apply the terms in this TOML file")
    show = commands.add_parser("show", help="print the merged groups, sitemaps and comments")
    lint = commands.add_parser(
        "lint",
        help="list mistakes in a robots.txt",
        epilog="Exits 0 if there are none, 1 if there are, 2 if it cannot be read.",
    )
    for command in (show, lint):
        command.add_argument("source", metavar="SITE|FILE", help="- is standard input")
    show.add_argument("--agent", help="show only the group that covers this User-Agent")
    verify = commands.add_parser(
        "verify",
        help="work out every verdict and gap in audit trails again",
        epilog="Exits 0 if all hold, 1 if any does not, 2 for a file that cannot be read.",
    )
    verify.add_argument("trails", nargs="+", metavar="TRAIL")
    verify.add_argument("--key", help="a public key, by which every run must be signed")
    verify.add_argument("--items", metavar="FEED", help="check that its items were rightly fetched")
    verify.add_argument("--column", help="the field of the items that has their URLs")
    verify.add_argument("--site", help="print this site's history")
    report = commands.add_parser(
        "report",
        help="make one page of all the runs in audit trails",
        epilog="Exits 0, or 1 if damaged lines were left out, or 2 if no page could be made.",
    )
    report.add_argument("trails", nargs="+", metavar="TRAIL")
    report.add_argument("-o", "--output", metavar="PAGE.html", required=True)
    keygen = commands.add_parser("keygen", help="make a key for signing requests and trails")
    keygen.add_argument("path", metavar="PATH")
    directory = commands.add_parser("directory", help="print a key's directory and its headers")
    directory.add_argument("key", metavar="KEY")
    directory.add_argument("url", metavar="URL", help="as in ROBOTS_PLUS_SIGNATURE_AGENT")
    directory.add_argument("--days", type=int, default=30, help="how long the headers are valid")
    status = commands.add_parser("status", help="show paused and slowed sites, and a fleet's queue")
    forget = commands.add_parser("forget", help="clear a site's pause, delay and robots.txt")
    forget.add_argument("site", metavar="SITE", help="a host or a URL")
    for command in (status, forget):
        about = "a store's URL or a JOBDIR (default: your own file)"
        command.add_argument("store", nargs="?", metavar="STORE", help=about)
    hand_back = commands.add_parser(
        "hand-back", help="move a fleet's requests to scrapy-redis's own queue"
    )
    hand_back.add_argument("store_url", metavar="STORE_URL", help="such as redis://host:6379/0")
    for command in (status, hand_back):
        command.add_argument("--key", help="only this queue, such as myspider:requests")
    for command in (check, plan, show, lint, verify, status, forget, directory):
        command.add_argument("--json", action="store_true", help=JSON_HELP)
    for name, command in commands.choices.items():
        command.set_defaults(function=f"{name.replace('-', '_')}:run")
    keygen.set_defaults(function="keys:keygen")
    directory.set_defaults(function="keys:directory")
    return parser
