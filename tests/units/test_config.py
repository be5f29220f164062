"""Settings, and what the add-on changes."""

import math
from pathlib import Path

import pytest
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.settings import Settings

from scrapy_robots_plus import Addon, RobotsPlusMiddleware
from scrapy_robots_plus.settings import Config, SettingError
from scrapy_robots_plus.urls import site_of

from ..lab.crawl import STOCK_PATH


def config(name, value):
    return Config.from_settings({f"ROBOTS_PLUS_{name}": value})


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("CACHE_TTL", "1.5", 1.5),
        ("CACHE_SIZE", "20", 20),
        ("MAX_DELAY", "None", math.inf),
        ("MAX_DELAY", None, math.inf),
        ("MAX_DELAY", 0, 0),
        ("OBEY_CRAWL_DELAY", "False", False),
        ("OBEY_CRAWL_DELAY", 1, True),
        ("DISALLOW_STATUSES", "401, 403", {401, 403}),
        ("DISALLOW_STATUSES", "[401, 403]", {401, 403}),
        ("DISALLOW_STATUSES", 403, {403}),
        ("COPY_META", None, ()),
        ("PURPOSES", "['search', 'ai-train']", ("search", "ai-train")),
        (
            "IGNORE_HOSTS",
            '["a.test:81"]',
            {f"{one}://a.test:81" for one in ("http", "https", "ftp")},
        ),
        ("IGNORE_HOSTS", "[::1],::2", {"::1", "::2"}),
        ("STORE", "", None),
        ("REPORT", "", ()),
        ("REPORT", Path("a.HTML"), (Path("a.HTML"),)),
        ("REPORT", "a.html,b.jsonl", (Path("a.html"), Path("b.jsonl"))),
        ("REPORT", "a,b.html", (Path("a,b.html"),)),
    ],
)
def test_values(name, value, expected):
    assert getattr(config(name, value), name.lower()) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CACHE_TTL", 0),
        ("CACHE_SIZE", 1.5),
        ("FETCH_TIMEOUT", "nan"),
        ("MAX_SIZE", True),
        ("MAX_DELAY", -1),
        ("OBEY_CRAWL_DELAY", "maybe"),
        ("DISALLOW_STATUSES", [500]),
        ("DISALLOW_STATUSES", [429]),
        ("COPY_META", [1]),
        ("IGNORE_HOSTS", ["*.a.test"]),
        ("IGNORE_HOSTS", ["a.test/path"]),
        ("PURPOSES", ["ai"]),
        ("REPORT", "a.txt"),
        ("ALSO_OBEY", "*"),
        ("PACE_BY", "ip"),
        ("STORE", "mysql://me:secret@host"),
    ],
)
def test_a_bad_value_names_the_setting_and_the_fix(name, value):
    with pytest.raises(SettingError, match=f"ROBOTS_PLUS_{name} must be ") as error:
        config(name, value)
    assert "secret" not in str(error.value)


def test_a_misspelt_setting_is_not_silently_ignored():
    with pytest.raises(SettingError, match="Did you mean ROBOTS_PLUS_PURPOSES"):
        config("PURPOSE", ["search"])
    with pytest.raises(SettingError, match="Did you mean ROBOTS_PLUS_PURPOSES"):
        Config.from_settings({"ROBOTSPLUS_PURPOSES": ["search"]})


@pytest.mark.parametrize(
    ("entry", "url", "ignored"),
    [
        ("Bücher.example", "https://xn--bcher-kva.example:8/", True),
        ("a.test", "http://www.a.test/", False),
        ("a.test:80", "http://a.test/", True),
        ("a.test:80", "http://a.test:81/", False),
        ("https://A.test:443/", "https://a.test/", True),
        ("https://a.test", "http://a.test/", False),
    ],
)
def test_ignored_hosts(entry, url, ignored):
    assert config("IGNORE_HOSTS", [entry]).ignores(site_of(url)) is ignored


def with_addon(**project):
    settings = Settings(project)
    Addon().update_settings(settings)
    return settings


def test_the_addon_installs_everything():
    settings = with_addon()
    assert dict(settings["DOWNLOADER_MIDDLEWARES"]) == {
        STOCK_PATH: None,
        "scrapy_robots_plus.RobotsPlusMiddleware": 100,
    }
    assert dict(settings["SPIDER_MIDDLEWARES"]) == {}
    with_purpose = with_addon(ROBOTS_PLUS_PURPOSES=["search"])["SPIDER_MIDDLEWARES"]
    assert dict(with_purpose) == {"scrapy_robots_plus.PurposeMiddleware": 100}
    assert settings["SCHEDULER_PRIORITY_QUEUE"] == "scrapy_robots_plus.PoliteQueue"


class Mine(RobotsPlusMiddleware):
    pass


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({"scrapy_robots_plus.RobotsPlusMiddleware": 7}, None),
        ({Mine: 7}, None),
        ({RobotsPlusMiddleware: None, "not.installed.Middleware": None}, None),
        ({RobotsTxtMiddleware: 543}, {"scrapy_robots_plus.RobotsPlusMiddleware": 543}),
    ],
)
def test_the_addon_keeps_what_the_user_chose(chosen, expected):
    settings = with_addon(DOWNLOADER_MIDDLEWARES=chosen, SCHEDULER_PRIORITY_QUEUE="my.Queue")
    assert dict(settings["DOWNLOADER_MIDDLEWARES"]) == {
        STOCK_PATH: None,
        **(expected or chosen),
    }
    assert settings["SCHEDULER_PRIORITY_QUEUE"] == "my.Queue"
