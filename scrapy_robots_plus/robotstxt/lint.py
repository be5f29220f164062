"""What site owners get wrong. The parser forgives some of it, but other crawlers may not."""

from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

from .agents import names_of
from .file import RobotsTxt
from .html import is_html
from .lines import RECORDS, RULES, SPELLINGS, Line, read
from .text import as_lines, decode, printable
from .values import parse_delay, parse_period, parse_rate, split_path

MAX_FINDINGS = 1000
MAX_COMPARED = 200  # At most this many groups, and this many rules of *, are compared.

_FORMS: dict[str, tuple[Callable[[str], object], str]] = {
    "crawl-delay": (parse_delay, "a number of seconds, such as 10"),
    "request-rate": (parse_rate, "requests and seconds, such as 1/10s"),
    "visit-time": (parse_period, "two times of day, such as 0200-0630"),
}

_SIGNALS = {"content-signal": "ai-train=no", "content-usage": "train-ai=n"}

Problem = tuple[str, str]


class Finding(NamedTuple):
    line: int
    code: str
    message: str


def lint(
    content: bytes,
    charset: str | None = None,
    *,
    truncated: bool = False,
    read_usage: Callable[[str, str], object] = lambda field, value: True,
) -> list[Finding]:
    """`read_usage` gives what a usage signal says, which is not this layer's to know."""
    text = as_lines(decode(content, charset)[0], truncated)
    if is_html(text):
        return [Finding(1, "html", "this is HTML, in which most crawlers find no rules")]
    lines = {line.number: line for line in read(text)}
    findings = list(islice(_line_findings(text, lines), MAX_FINDINGS))
    findings += islice(_group_findings(list(lines.values())), MAX_FINDINGS)
    findings += islice(_signal_findings(lines.values(), read_usage), MAX_FINDINGS)
    findings += islice(_inheritance_findings(RobotsTxt(text[1:]), lines), MAX_FINDINGS)
    if truncated:
        message = "the size limit is reached here, and the rest is ignored"
        findings.append(Finding(text.count("\n") + 1, "oversize", message))
    if not truncated and (b"\0" in content or content.decode(errors="ignore").encode() != content):
        findings.append(Finding(1, "not-utf-8", "the file is not UTF-8, which crawlers expect"))
    return sorted(findings)


def _line_findings(text: str, lines: dict[int, Line]) -> Iterator[Finding]:
    for number, whole in enumerate(text.split("\n")):
        written = whole.partition("#")[0].strip(" \t")
        if line := lines.get(number):
            problems = [*_form_problems(written, line), *_value_problems(line)]
        else:
            problems = [_why_ignored(written)] if written.strip() else []
        yield from (Finding(number, *problem) for problem in problems)


def _why_ignored(written: str) -> Problem:
    name, colon, _ = written.partition(":")
    if name.startswith("\ufeff"):
        return "stray-characters", "a byte order mark hides this line"
    if not colon:
        return "invalid-line", f"{_quoted(written)} is not a field and a value, and is ignored"
    if nearest := get_close_matches(name[:40].strip().lower(), SPELLINGS, n=1, cutoff=0.75):
        hint = f"did you mean {nearest[0].capitalize()}?"
        return "misspelt-field", f"{_quoted(name)} is ignored; {hint}"
    return "unknown-field", f"{_quoted(name)} is not a field, and is ignored"


def _form_problems(written: str, line: Line) -> Iterator[Problem]:
    start = written.rstrip().removesuffix(line.value).rstrip(" \t")
    name = "".join(char for char in start if char.isascii()).rstrip(":").strip()
    if not start.isascii():
        yield "stray-characters", f"{_quoted(start)} has characters that are not ASCII"
    if name.lower() != line.field:
        yield "misspelt-field", f"{_quoted(name)} should be {line.field.capitalize()}"
    if ":" not in start:
        yield "missing-colon", f"{_quoted(name)} needs a colon after it"


def _value_problems(line: Line) -> Iterator[Problem]:
    value = _quoted(line.value)
    if line.field in RULES and line.value:
        if not line.value.startswith(("/", "*")):
            yield "no-leading-slash", f"{value} does not start with /, so it misses its target"
        elif any(map(str.isspace, line.value)):
            yield "space-in-path", f"{value} is read as one path; write a space as %20"
        elif not line.value.isprintable():
            yield "space-in-path", f"{value} has an invisible character; delete it"
    elif line.field == "user-agent":
        if not (name := ", ".join(names_of(line.value))):
            yield "bad-agent", f"{value} names no crawler"
        elif "," in name:
            yield "bad-agent", f"{value} lists several names; give each a line of its own"
        elif name != " ".join(line.value.lower().split()):
            yield "bad-agent", f"{value} is more than a name, and is read as {_quoted(name)}"
    elif line.field in _FORMS:
        parse, form = _FORMS[line.field]
        if parse(line.value) is None:
            code = "bad-visit-time" if line.field == "visit-time" else "bad-delay"
            yield code, f"{value} is ignored; write {form}"
    elif line.field in ("sitemap", "license") and "://" not in line.value:
        yield "relative-url", f"{value} must be a whole URL"


def _signal_findings(
    lines: Iterable[Line], read_usage: Callable[[str, str], object]
) -> Iterator[Finding]:
    for number, field, value in lines:
        if field in _SIGNALS and not read_usage(field, split_path(value)[1]):
            message = f"{_quoted(value)} is ignored; write for example {_SIGNALS[field]}"
            yield Finding(number, "bad-signal", message)


def _group_findings(lines: list[Line]) -> Iterator[Finding]:
    in_group = has_rules = False
    latest_record = None
    # Pairs of a record without rules, and the agent line after it.
    unclosed: list[tuple[Line, Line]] = []
    for line in lines:
        if line.field == "user-agent":
            if latest_record:
                unclosed.append((latest_record, line))
            in_group, has_rules, latest_record = True, False, None
        elif line.field in (*RULES, *RECORDS) and not in_group:
            message = f"{line.field.capitalize()} comes before any User-agent, and is ignored"
            if line.field.startswith("content-"):
                message += " by some crawlers. This one obeys its refusals"
            yield Finding(line.number, "outside-group", message)
        elif line.field in RULES:
            for record, agent in unclosed:
                message = (
                    f"this group has no rules, so it takes those of {_quoted(agent.value)} on "
                    f"line {agent.number}; add an empty Disallow: to end it"
                )
                yield Finding(record.number, "falls-through", message)
            has_rules, latest_record, unclosed = True, None, []
        elif line.field in RECORDS and not has_rules:
            latest_record = line


def _inheritance_findings(robots: RobotsTxt, lines: dict[int, Line]) -> Iterator[Finding]:
    """A named group takes nothing from *, so whatever it does not repeat is open to it."""
    if "*" not in robots.agents:
        return
    rules = (line for line in robots.group("").rules.lines() if line.field == "disallow")
    examples = {
        rule: rule.value.replace("*", "x").removesuffix("$") for rule in islice(rules, MAX_COMPARED)
    }
    closed = {
        rule: path for rule, path in examples.items() if path and not robots.can_fetch(path, "")
    }
    agents = [line for line in lines.values() if line.field == "user-agent"]
    named = {name: line for line in reversed(agents) for name in names_of(line.value)}
    for names, group in robots.groups(MAX_COMPARED) if closed else ():
        opens_all = any(line.field == "disallow" and not line.value for line in group.rules.lines())
        opened = [
            rule
            for rule, path in closed.items()
            if not (opens_all and rule.value == "/") and _is_left_open(robots, names[0], path)
        ]
        if opened and (agent := named.get(names[0])):
            more = f" and {len(opened) - 1} more" if opened[1:] else ""
            message = (
                f"{_quoted(agent.value)} may fetch {_quoted(opened[0].value)}{more}, which * "
                f"closes on line {opened[0].number}; groups do not inherit, so repeat those rules"
            )
            yield Finding(agent.number, "no-inheritance", message)


def _is_left_open(robots: RobotsTxt, name: str, path: str) -> bool:
    """Unless an Allow that is as specific shows that this is meant."""
    verdict = robots.explain(path, name)
    allowed = (verdict.rule or "").removeprefix("Allow: ")
    return verdict.allowed and len(allowed.rstrip("$/*")) < len(path.rstrip("/")) + (not allowed)


def _quoted(text: str) -> str:
    return f'"{printable(text, 60)}"'
