"""The examples in the docs run, and the reference leaves nothing out."""

import doctest
import json
import re
import shlex
import subprocess
import sys
from base64 import b64encode
from dataclasses import fields
from hashlib import sha256

import pytest
import requests

import scrapy_robots_plus
from scrapy_robots_plus.settings import Config
from scrapy_robots_plus.urls import site_of

from .lab import Answer, page
from .lab.crawl import ROOT
from .lab.processes import robots_plus
from .lab.signatures import assert_signed, parameters_if_sound

PAGES = {
    path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
NO_SETTINGS = {
    "interactive",
    "waives_robots_txt",
    "download_timeout",
    "closes_at",
    "longest_without_item",
    "stock_pace",
    "is_cache_ttl_set",
    "is_script",
}
ITEMS = {
    "watched": ["/about"],
    "careful": ["/shop/cart"],
}


def examples(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [
        pytest.param(code, id=name)
        for name in sorted(PAGES.keys() - {"recipes.md"})  # Those have tests of their own.
        for code in pattern.findall(PAGES[name])
    ]


@pytest.fixture
def site(lab):
    pages = {"/draft": page(X_Robots_Tag="noindex")}
    return lab.site("User-agent: *\nDisallow: /shop/\nCrawl-delay: 2\n", pages, host="127.0.0.1")


@pytest.mark.parametrize("code", examples("pycon"))
def test_sessions(code, site):
    code = code.replace("https://example.com", site.origin)
    results = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(code, {}, "", "", 0))
    assert results.attempted > results.failed == 0


@pytest.mark.parametrize("code", examples("python"))
def test_spiders_and_settings(code, site, lab):
    if name := re.search(r'name = "(\w+)"', code):
        (lab.folder / "spider.py").write_text(code.replace("https://example.com", site.origin))
        crawl = lab.crawl(command=["runspider", "../spider.py", "-o", "-:json"])
        assert sorted(item["url"] for item in json.loads(crawl.out)) == list(
            map(site.url, ITEMS[name[1]])
        )
    elif "RobotsClient" in code:
        exec(code.replace("https://example.com", site.origin), {})
        assert site.paths == ["/", "/about"]
        assert site.gaps[0] >= 2
    elif "SIGNING_KEY" in code:
        follow_the_signing_recipe(code, site, lab)
    else:
        exec(code, {}, settings := {})
        urls = [site.url(path) for path in ("/shop/cart", "/about", "/draft")]
        if "SPIDER_MIDDLEWARES" in settings:
            crawl = lab.crawl(urls[1:], settings, ROBOTS_PLUS_PURPOSES=["search"])
            assert crawl.urls("item") == [site.url("/about")]
        elif "ROBOTSTXT_PARSER" in settings:
            site.answers["/robots.txt"] = "User-agent: *\nDisallow: /shop/\n".encode("utf-16")
            lab.crawl(urls[:2], settings, ROBOTSTXT_OBEY=True, CONCURRENT_REQUESTS=1)
            assert site.paths == ["/about"]
        else:
            assert lab.crawl(urls, settings).reasons == ["disallowed"]
            assert site.gaps[0] >= 2


def follow_the_signing_recipe(code, site, lab):
    key = str(lab.folder / "key.pem")
    commands = re.search("```sh\n(.*?)```", PAGES["evidence.md"], re.DOTALL)[1]
    for command in commands.replace("bot.pem", key).splitlines():
        printed = robots_plus(command)
    _, head, body = printed.split("\n\n")
    path = "/.well-known/http-message-signatures-directory"
    headers = dict(line.split(": ", 1) for line in head.splitlines())
    own_site = lab.site("", {path: Answer(body.strip(), headers=headers)}, host="127.0.0.1")
    served = requests.get(own_site.url(path))
    assert '"content-digest"' in parameters_if_sound(lab.folder, served.headers, "bot.example")
    digest = b64encode(sha256(served.content).digest()).decode()
    assert served.headers["Content-Digest"] == f"sha-256=:{digest}:"
    exec(code.replace("bot.pem", key), {}, settings := {})
    lab.crawl([site.url()], **settings)
    assert_signed(lab.folder, site)
    assert served.json()["keys"][0]["kid"] in site.log[-1].headers["signature-input"]


@pytest.mark.parametrize("text", examples("toml"))
def test_terms(text, tmp_path):
    (tmp_path / "sites.toml").write_text(text)
    config = Config.from_settings({"ROBOTS_PLUS_SITES": tmp_path / "sites.toml"})
    terms = config.terms_of(site_of("https://www.stop.example"))
    assert terms.max_pages == 10_000 if "max_pages" in text else terms.excludes_everything


def test_links_lead_somewhere():
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8")
    for name, text in {**PAGES, "CHANGELOG.md": changelog}.items():
        for target, anchor in re.findall(r"\]\((?:docs/)?([\w-]+\.md)?(?:#([\w-]+))?\)", text):
            linked = PAGES.get(target or name) or (ROOT / target).read_text("utf-8")
            headings = re.findall("^#+ (.*)", linked, re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
            assert not anchor or anchor in anchors, f"{name} links to {target}#{anchor}"


@pytest.mark.parametrize("code", examples("console"))
def test_commands(code, site):
    command, output = re.sub(r"(https://)?example\.com", site.origin, code).split("\n", 1)
    arguments = [sys.executable, "-m", "scrapy_robots_plus", *shlex.split(command)[2:]]
    assert subprocess.run(arguments, capture_output=True, text=True).stdout == output


def test_every_name_setting_and_stat_is_in_the_reference():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("scrapy_robots_plus/**/*.py"))
    for name in scrapy_robots_plus.__all__:
        assert getattr(getattr(scrapy_robots_plus, name), "__name__", name) == name
        assert f"`{name}" in PAGES["api.md"]
    for name in {field.name for field in fields(Config)} - NO_SETTINGS:
        assert f"| `ROBOTS_PLUS_{name.upper()}`" in PAGES["settings.md"]
    for stat in re.findall(r'inc_value\(f?"([\w/]+)', source):
        assert f"| `{stat}" in PAGES["settings.md"]
