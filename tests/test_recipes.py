"""Each recipe gives right results as written, in a project from `scrapy startproject`."""

import json
import re
import subprocess
import sys
from email.utils import formatdate

import pytest

from .lab import Answer, links, page, redirect
from .lab.answers import DOWN, RULES, paced, pause
from .lab.crawl import ROOT, local_environment, private_home
from .lab.processes import robots_plus, start_scrapy

RECIPES = (ROOT / "docs/recipes.md").read_text("utf-8")


def recipe(heading, site, language="python"):
    section = RECIPES.partition(f"## {heading}")[2]
    code = re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]
    return code.replace("https://example.com", site.origin).replace("example.com", site.host)


class Project:
    def __init__(self, folder):
        self.folder = folder
        self._scrapy("startproject", "shop", ".")
        add_on = re.search("ADDONS = .*", (ROOT / "README.md").read_text("utf-8"))[0]
        with (folder / "shop/settings.py").open("a") as settings:
            settings.write(f"\n{add_on}\n")

    def crawl(self, code, *options):
        """Its items, by URL."""
        (self.folder / "shop/spiders/recipe.py").write_text(code)
        name = re.search(r'name = "(\w+)"', code)[1]
        self._scrapy("crawl", name, *(options or ("-O", "items.jsonl")))
        lines = (self.folder / "items.jsonl").read_text().splitlines()
        return {item["url"]: item for item in map(json.loads, lines)}

    def _scrapy(self, *command):
        (self.folder / "log").write_text("")
        environment = local_environment(**private_home(self.folder))
        process = start_scrapy(command, self.folder, environment)
        process.join(90)
        process.kill()
        self.log = (self.folder / "log").read_text()
        assert process.exitcode == 0, self.log[-4000:]
        assert "Traceback" not in self.log, self.log[-4000:]


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    return Project(folder)


@pytest.fixture
def other(lab):
    return lab.site(RULES, host="127.0.0.2")


@pytest.fixture
def site(lab, other):
    home = links("/about", "/draft", "/art", "/private", "/download", "mailto:a@b", other.url())
    pages = {
        "/": page(home + '<a rel="nofollow" href="/sponsor">'),
        "/about": page(X_Robots_Tag="nosnippet"),
        "/draft": page(X_Robots_Tag="noindex"),
        "/art": page(X_Robots_Tag="noai"),
        "/download": Answer(bytes(range(99)), headers={"Content-Type": "application/pdf"}),
    }
    return lab.site(RULES, pages, host="127.0.0.1")


def urls(site, *paths):
    return set(map(site.url, paths))


def last_modified(html, at):
    def answer(arrival):
        is_unchanged = arrival.headers.get("if-modified-since") == date
        return Answer(status=304) if is_unchanged else page(html, Last_Modified=date)

    date = formatdate(at, usegmt=True)
    return answer


@pytest.mark.parametrize(
    ("today", "are_new"),
    [
        (last_modified("<p>old", 1e9), [False]),
        (last_modified("<p>edited", 1.1e9), [True]),
        (last_modified('<meta name="robots" content="noindex">', 1.1e9), []),
        (Answer(status=404), []),
    ],
    ids=["unchanged", "edited", "noindex", "deleted"],
)
def test_a_daily_crawl_sees_what_became_of_an_old_page(project, site, today, are_new):
    options = "-O", "items.jsonl", "-s", "ROBOTS_PLUS_PURPOSES=search"
    for answer, expected in (last_modified("<p>old", 1e9), [True]), (today, are_new):
        site.answers["/about"] = answer
        items = project.crawl(recipe("One shop", site), *options)
        assert [item["is_new"] for item in items.values()] == expected


def test_a_broad_crawl_follows_links_to_other_sites(project, site, other):
    paths = "/", "/about", "/art", "/download", "/draft", "/sponsor"
    site.answers["/"].body = links("http://[site]/") + site.answers["/"].body
    project.crawl(recipe("A corpus", site))  # Each recipe has a job of its own.
    assert project.crawl(recipe("A broad", site)).keys() == urls(site, *paths) | {other.url()}
    assert project.crawl(recipe("A broad", site)) == {}


def test_an_index_loses_the_pages_that_said_no_and_no_others(project, site, other):
    moved = Answer(status=301, headers={"Location": "/new"})
    site.answers |= {"/gone": Answer(status=410), "/moved": moved, "/busy": redirect("/art")}
    indexed = urls(site, "/", "/draft", "/private", "/gone", "/moved", "/busy", "/unlinked")
    code = recipe("A search", site).replace("indexed_urls = []", f"indexed_urls = {[*indexed]}")
    assert project.crawl(code).keys() == urls(site, "/", "/art", "/new", "/unlinked")
    removed = set(re.findall("Remove from the index: (.*)", project.log))
    assert removed == urls(site, "/about", "/draft", "/private", "/gone", "/moved")
    assert other.log == []

    site.answers["/robots.txt"] = pause(86400)
    assert project.crawl(code) == {}
    assert "Remove from the index" not in project.log


def test_the_checks_of_a_corpus_agree_with_its_crawl(project, site, other):
    site.answers["/robots.txt"] = "User-agent: *\nDisallow: /\n\nUser-agent: MyCorpusBot\nAllow: /"
    items = project.crawl(recipe("A corpus", site), "-o", "items.jsonl")
    assert items.keys() == urls(site, "/", "/about", "/draft", "/private", "/sponsor")
    assert other.log == []
    check, verify = recipe("A corpus", site, "sh").splitlines()
    assert robots_plus(check, cwd=project.folder).count("allowed ") == 5
    assert "Items checked: 5." in robots_plus(verify, cwd=project.folder)


def test_a_langchain_loader_obeys(site):
    pages = "".join(f"<url><loc>{site.url(path)}</loc></url>" for path in ("/private", "/art"))
    index = f"<sitemapindex><sitemap><loc>{site.url('/pages.xml')}</loc></sitemap></sitemapindex>"
    site.answers |= {"/sitemap.xml": index, "/pages.xml": f"<urlset>{pages}</urlset>"}
    site.answers["/robots.txt"] = paced(0.3)
    command = [sys.executable, "-c", recipe("LangChain", site)]
    printed = subprocess.check_output(command, text=True, env=local_environment())
    assert printed == f"{[site.url('/art')]}\n"
    assert site.paths == ["/sitemap.xml", "/pages.xml", "/art"]
    assert min(site.gaps) >= 0.3


@pytest.mark.parametrize(
    ("robots", "answer", "pages_sent"),
    [(paced(200), page(), 1), (RULES, pause(200), 1), (DOWN, page(), 0)],
    ids=["delay", "pause", "outage"],
)
def test_a_fetch_tool_gives_up_where_a_script_would_wait(site, robots, answer, pages_sent):
    site.answers |= {"/robots.txt": robots, "/": answer}
    exec(recipe("An agent", site), tool := {})
    with tool["client"], tool["session"]:
        tool["fetch"](site.url())
        assert tool["fetch"](site.url("/art")).startswith("Not fetched: ")
    assert len(site.paths) == pages_sent
