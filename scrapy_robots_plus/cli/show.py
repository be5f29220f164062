"""robots-plus show"""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from ..robotstxt import Group, RobotsTxt
from ..robotstxt.text import printable
from .sources import read_source
from .terminal import coloured, print_json

_WIDEST = 2000


def run(options: Namespace) -> int:
    rules = read_source(options.source, options.agent, must_have_rules=True)
    robots = rules.robots
    summary = {
        "source": rules.file.url,
        "status": rules.file.status if "://" in rules.file.url else None,
        "answer": rules.file.status_text if "://" in rules.file.url else None,
        "truncated": rules.file.truncated,
        "groups": [_describe(*pair) for pair in _groups(robots, options.agent)],
        "sitemaps": list(robots.sitemaps),
        "licenses": list(robots.licenses),
        "host": robots.preferred_host,
        "comments": robots.comments,
    }
    if options.json:
        print_json(summary)
    else:
        print("\n".join(_as_text(summary)))
    return 0


def _groups(robots: RobotsTxt, agent: str | None) -> list[tuple[list[str], Group]]:
    if agent is None:
        return robots.groups()
    group = robots.group(agent)
    return [([group.name], group)] if group.name else []


def _describe(names: list[str], group: Group) -> dict[str, Any]:
    return {
        "agents": names,
        "delay": group.records.delay_seconds or None,
        "lines": [
            {"line": line.number, "field": line.field, "value": line.value}
            for line in sorted([*group.rules.lines(), *group.records.lines])
        ],
    }


def _as_text(summary: dict[str, Any]) -> Iterator[str]:
    status = f" ({summary['answer']})" if summary["answer"] else ""
    cut = ", cut at the size limit" if summary["truncated"] else ""
    yield printable(summary["source"], _WIDEST) + status + cut
    if not summary["groups"]:
        yield "\nNo group applies, so everything is allowed."
    for group in summary["groups"]:
        delay = f" (delay: {group['delay']:g} s)" if group["delay"] else ""
        agents = ", ".join(map(printable, group["agents"]))
        yield "\n" + coloured(f"User-agent: {agents}", "bold") + delay
        for line in group["lines"]:
            number = coloured(f"{line['line']:>6}", "faint")
            value = printable(line["value"], _WIDEST)
            yield f"{number}  {line['field'].capitalize()}: {value}".rstrip()
    for title in ("sitemaps", "licenses", "host", "comments"):
        if values := summary[title]:
            yield "\n" + coloured(title.capitalize(), "bold")
            for value in [values] if title == "host" else values:
                yield f"  {printable(value, _WIDEST)}"
