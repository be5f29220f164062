"""Properties of the parser, over generated files."""

import re
from urllib.parse import quote

from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_robots_plus import RobotsTxt
from scrapy_robots_plus.robotstxt.lint import lint


def joined(*pieces, most=5):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


paths = joined("a", "b", "/", "?", "é", most=7).map("/".__add__)
patterns = st.tuples(joined("a", "b", "/", "?", "é", "*"), st.sampled_from(["", "", "$"]))
rules = st.tuples(st.sampled_from(["Allow", "Disallow"]), patterns.map(lambda p: "/" + "".join(p)))
names = st.sampled_from(["*", "one", "two"])
groups = st.lists(
    st.tuples(st.lists(names, min_size=1, max_size=2), st.lists(rules, min_size=1, max_size=6)),
    max_size=4,
)
fragments = [b"User-agent:", b"Disallow:", b"allow ", b"Crawl-delay:", b"Request-rate:1/", b"\n"]
fragments += [b"\r", b"*", b"$", b"/", b"%", b"%2f", b"?", b"#", b" ", b"\xef\xbb\xbf", b"\xff\xfe"]
any_bytes = st.lists(st.sampled_from(fragments) | st.binary(max_size=4), max_size=40).map(b"".join)


def lines_of(file):
    for agents, group_rules in file:
        yield from (f"User-agent: {agent}" for agent in agents)
        yield from (f"{field}: {pattern}" for field, pattern in group_rules)


def naive_verdict(file, path, agent):
    """RFC 9309 sections 2.2.1 to 2.2.3, as plainly as they can be written."""
    name = agent if any(agent in agents for agents, _ in file) else "*"
    matching = [(0, True)]
    for field, pattern in (rule for agents, some in file if name in agents for rule in some):
        pattern = quote(pattern, safe="/?*$")
        regex = re.escape(pattern).replace(r"\*", ".*").replace(r"\$", "$")
        if re.match(regex, quote(path, safe="/?")):
            matching.append((len(pattern), field == "Allow"))
    return max(matching)[1]


@settings(max_examples=500)
@given(groups, st.lists(paths, min_size=5, max_size=10), names)
def test_the_index_agrees_with_a_naive_matcher(file, some_paths, agent):
    robots = RobotsTxt.parse("\n".join(lines_of(file)))
    for path in some_paths:
        assert robots.can_fetch(f"http://h{path}", agent) == naive_verdict(file, path, agent)


@settings(max_examples=300)
@given(any_bytes, st.none() | st.sampled_from(["utf-16", "latin-1", "?"]), paths | st.text())
def test_any_bytes_parse_and_explain_agrees_with_can_fetch(content, charset, url):
    content = b"User-agent: *\n" + content
    robots = RobotsTxt.parse(content, charset)
    assert robots.explain(url, "a").allowed == robots.can_fetch(url, "a")
    assert robots.group("a").records.delay_seconds >= 0
    assert all(finding.message.isprintable() for finding in lint(content, charset))


@given(groups, paths, names)
def test_explain_names_a_line_that_holds_its_rule(file, path, agent):
    lines = list(lines_of(file))
    verdict = RobotsTxt.parse("\r\n".join(lines)).explain(f"http://h{path}", agent)
    assert verdict.allowed == naive_verdict(file, path, agent)
    assert verdict.rule == (verdict.line and lines[verdict.line - 1])


@given(groups, paths, names, st.data())
def test_the_way_a_file_is_saved_changes_no_verdict(file, path, agent, data):
    endings = st.sampled_from(["\n", "\r", "\r\n", " # note\n", "\n\n# Disallow: /\n", " \t\n  "])
    text = "".join(line + data.draw(endings) for line in lines_of(data.draw(st.permutations(file))))
    content = text.encode(data.draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    verdict = RobotsTxt.parse(content).can_fetch(f"http://h{path}", agent)
    assert verdict == naive_verdict(file, path, agent)
