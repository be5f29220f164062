"""`check` takes no file's name for a site, and so gives no false pass."""

import gzip
import json
from pathlib import Path

import pytest

from scrapy_robots_plus.cli import main

SITEMAP = """<?xml version="1.0" encoding="UTF-8"?>
<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">
<url><loc> https://a.example/no?a=1&amp;b=é </loc></url></urlset>"""


def packed(content):
    return gzip.compress(content, mtime=0)


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("r.txt").write_text("User-agent: *\nDisallow: /no\nUser-agent: GPTBot\nDisallow: /art")
    return lambda *more: (main(["check", "--file", "r.txt", *more]), "".join(capsys.readouterr()))


@pytest.mark.parametrize(
    ("name", "content", "status", "said"),
    [
        ("items.jsonl.gz", packed(b'{"url": "https://a.example/no"}\n'), 1, "/no"),
        ("items.jsonl.gz", packed(b"/a\n" * 99)[:-9], 2, "cut off"),
        ("map.xml", SITEMAP.encode("utf-16"), 1, "/no?a=1&b=é"),
        ("map.xml.gz", packed(SITEMAP.encode()), 1, "/no?a=1&b=é"),
        ("map.xml", SITEMAP[:-5].encode(), 2, "not valid XML"),
        ("map.xml", b"<sitemapindex/>", 2, "the sitemaps that it lists"),
        ("list.txt", b"\xef\xbb\xbf/caf\xe9", 2, "Save the file as UTF-8"),
        ("itmes.jsonl", None, 2, "there is no file"),
        ("a.example", b"/no", 2, "Write ./a.example or"),
        ("./a.example", b"/no", 1, "/no"),
        ("a.example/list.txt", None, 0, "https://a.example/list.txt"),
    ],
)
def test_an_argument(check, name, content, status, said):
    if content:
        Path(name).write_bytes(content)
    result = check(name)
    assert result[0] == status
    assert said in result[1]


def test_the_json_is_whole_although_a_later_list_cannot_be_read(check):
    Path("map.xml").write_text("<sitemapindex/>")
    status, said = check("--json", "/no", "map.xml")
    entries = json.loads(said.partition("robots-plus:")[0])
    assert (status, [entry["url"] for entry in entries]) == (2, ["/no"])


def test_also_obey_applies_only_a_group_that_names_the_crawler(check):
    assert [check("/art", "--also-obey", name)[0] for name in ("GPTBot", "CCBot")] == [1, 0]


def test_two_files_give_the_verdicts_that_differ(check):
    Path("new.txt").write_text("User-agent: *\nDisallow: /new")
    status, said = check("--file", "new.txt", "/no", "/new", "/same")
    changes = [line.partition(":")[0] for line in said.splitlines()]
    assert status == 1
    assert changes == ["disallowed -> allowed /no", "allowed -> disallowed /new"]
    assert check("--file", "new.txt", "/same", "--json") == (0, "[]\n")


def test_terms(check):
    Path("sites.toml").write_text('["a.example"]\nallow = ["/no"]\ndisallow = ["/mine"]')
    said = check("--sites", "sites.toml", "a.example/no", "a.example/mine", "b.example/no")[1]
    assert [line.split()[0] for line in said.splitlines()] == ["allowed", "excluded", "disallowed"]


def test_a_long_list_ends_with_the_count_of_those_not_allowed(check):
    assert check("/no", *["/a"] * 30)[1].endswith("1 of 31 URLs are not allowed\n")


@pytest.mark.parametrize("path", ["/Singin'", "/q?a=http://a.example/,http://b.example/'"])
def test_a_url_in_json_is_taken_as_it_is(check, path):
    Path("r.txt").write_text("User-agent: *\nDisallow: /*'$")
    Path("items.jsonl").write_text(json.dumps({"url": f"https://a.example{path}"}))
    assert check("items.jsonl")[1].startswith(f"disallowed https://a.example{path}")


@pytest.mark.parametrize(("typed", "status"), [("/Singin'", 1), ("'/a'", 0), ("'/Singin''", 1)])
def test_an_apostrophe_is_a_quote_only_in_a_pair(check, typed, status):
    Path("r.txt").write_text("User-agent: *\nDisallow: /*'$")
    assert check(typed)[0] == status
