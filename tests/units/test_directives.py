"""Robots tags and usage signals."""

from datetime import datetime, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_robots_plus import RobotsTxt
from scrapy_robots_plus.features.purposes.directives import read_directives
from scrapy_robots_plus.features.purposes.usage import robots_preferences
from scrapy_robots_plus.terms import PURPOSES

AGENT = "Mozilla/5.0 (compatible; MyBot/1.0)"
NOW = datetime(2020, 1, 1, tzinfo=timezone.utc).timestamp()


def tagged(*values):
    return read_directives([("X-Robots-Tag", value) for value in values], [], AGENT, NOW)


def refused(directives):
    return {purpose for purpose in PURPOSES if not directives.allows(purpose)}


@pytest.mark.parametrize("tag", ["none", "noai", "noml", "nosnippet", "noimageai", "noimageindex"])
def test_a_refusal_counts_behind_any_amount_of_text(tag):
    assert tagged("x" * 60_000, tag).flags.keys() == tagged(tag).flags.keys() != set()


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        (["NoIndex,nofollow"], "noindex nofollow"),
        (["none", "all"], "noindex nofollow all"),
        (["noindex nofollow; noai"], "noindex nofollow noai"),
        (["other: noindex, nofollow"], ""),
        (["other: noindex", "nofollow"], "nofollow"),
        (["other: noindex, MYBOT: nofollow, noai"], "nofollow noai"),
        (["noai, other:noindex"], "noai"),
        (["mybots: none"], ""),
        (["360Spider: noindex", "other: noodp, noindex"], ""),
        (["other: noai, mybot: noodp, noindex"], "noindex"),
        (["max-image-preview: none"], ""),
        (["max-image-preview:large, noindex"], "noindex"),
        (["max-snippet:, noindex"], "noindex"),
        (["revisit-after: daily, max_image_preview: none, noindex"], "noindex"),
        (["robots: noindex", "X-Robots-Tag: noai"], "noindex noai"),
        (["other: nofollow; mybot: noindex"], "noindex"),
        (["novel-rule: 5, noindex"], "noindex"),
        (["unavailable_after: Friday, 25-Jun-38 15:00:00 PST, nofollow"], "nofollow"),
        (["unavailable_after: never, noindex"], "noindex"),
        (["::, ,\0,no-index, noindex:"], "noindex"),
    ],
)
def test_flags(values, flags):
    assert set(tagged(*values).flags) == set(flags.split())


@pytest.mark.parametrize(
    ("date", "expected"),
    [
        ("2010-06-25", "2010-06-25T00:00"),
        ("2010-06-25T15:00:00+02:00, nofollow", "2010-06-25T13:00"),
        ("Fri, 25 Jun 2010 15:00:00 GMT", "2010-06-25T15:00"),
        ("Friday, 25-Jun-10 15:00:00 PST, noai", "2010-06-25T23:00"),
        ("25 Jun 2030 15:00:00 EDT", "2030-06-25T19:00"),
        ("2010-06-25 15:00:00 noarchive", "2010-06-25T15:00"),
        ("Fri Jun 25 2010 15:00:00 GMT+0000 (Coordinated Universal Time)", "2010-06-25T15:00"),
        *((invalid, None) for invalid in ("", "5", "90 days", "Friday", "2010-13-45", "9" * 70)),
    ],
)
def test_unavailable_after(date, expected):
    directives = tagged(f"mybot: unavailable_after: {date}")
    found = directives.unavailable_after
    assert (found and f"{found:%Y-%m-%dT%H:%M}") == expected
    assert directives.allows("search") is (expected is None or expected > "2020")


def test_the_strictest_value_wins():
    directives = tagged(
        "max-snippet: -1, max-snippet:20, max-image-preview: large, max-video-preview: x",
        "max-snippet: 50, max-image-preview: Standard",
    )
    assert directives.max_snippet == 20
    assert directives.max_image_preview == "standard"
    assert directives.max_video_preview is None
    assert not directives.noindex


def test_a_refusal_counts_however_much_comes_before_it():
    noise = [f"max-snippet: {number}" for number in range(5000)]
    assert tagged(*noise, "x, " * 5000 + "noindex").noindex


@pytest.mark.parametrize(
    ("headers", "metas", "purposes"),
    [
        ({}, {"ROBOTS": "noindex"}, "search"),
        ({}, {"mybot": "noai", "other": "noindex", "description": "none"}, "ai-train"),
        ({"Content-Usage": "train-ai=n;a=1, ai-use=n, search=y, new=n"}, {}, "ai-train ai-input"),
        ({"Content-Usage": "train-ai=n, train-ai=y"}, {}, ""),
        ({"Content-Usage": 'train-ai="n", search=no, ai-use=(n)'}, {}, ""),
        ({"Content-Usage": "Train-AI=n"}, {}, ""),
        ({"Content-Usage": "é", "X-Robots-Tag": "noai"}, {}, "ai-train"),
        ({"Content-Usage": "train-ai=y"}, {"robots": "noai"}, "ai-train"),
        ({"Content-Signal": "ai-input=no"}, {}, "ai-input"),
        ({"TDM-Reservation": " 1"}, {}, "ai-train ai-input"),
        ({"tdm-reservation": "1"}, {"tdm-reservation": "0"}, ""),
        ({"tdm-reservation": "1"}, {"tdm-reservation": "maybe"}, "ai-train ai-input"),
    ],
)
def test_what_refuses_which_purpose(headers, metas, purposes):
    directives = read_directives(headers.items(), metas.items(), AGENT, NOW)
    assert refused(directives) == set(purposes.split())


def test_a_refusal_says_who_said_so():
    directives = read_directives([("tdm-policy", "https://p")], [("MyBot", "noai")], AGENT, NOW)
    assert str(directives.refusal("ai-train")) == "noai (mybot meta tag) refuses ai-train"
    assert directives.tdm_policy == "https://p"
    with pytest.raises(ValueError, match="search, ai-input, ai-train"):
        directives.allows("training")


ROBOTS = RobotsTxt.parse(
    """User-agent: other
Content-Signal: search=no
User-agent: *
Content-Signal: search=yes,AI-Input = no, use=reference
Content-Signals: /blog/ search=no
Content-Usage: train-ai=n
Content-Usage: /open/ train-ai=y
Content-Usage: /open/*.jpg$\ttrain-ai=y
Content-Usage: /open/*.jpg$ train-ai=n
Content-Usage: /broken/ =
"""
)


@pytest.mark.parametrize(
    ("path", "purposes"),
    [
        ("/", "ai-input ai-train"),
        ("/blog/1", "search ai-input ai-train"),
        ("/open/1", "ai-input"),
        ("/open/1.jpg", "ai-input ai-train"),
        ("/broken/1", "ai-input ai-train"),
    ],
)
def test_signals_in_robots_txt_go_by_group_and_path(path, purposes):
    said = robots_preferences(ROBOTS, path, AGENT)
    assert refused(read_directives([], [], AGENT, NOW, said)) == set(purposes.split())


pieces = ["unavailable_after:", "max-snippet:", ",", ":", " ", "2010", "-06-", "+99", "=", "n", "("]
noise = st.lists(st.sampled_from(pieces) | st.text(max_size=3), max_size=12).map("".join)


@settings(max_examples=300)
@given(noise)
def test_noise_never_raises_or_hides_a_refusal(text):
    headers = [(name, text) for name in ("X-Robots-Tag", "Content-Usage", "Content-Signal")]
    directives = read_directives(headers, [(text, text), ("robots", "noindex")], AGENT, NOW)
    assert not directives.allows("search")


def test_pages_that_say_the_same_share_nothing_mutable():
    def read():
        return read_directives([("X-Robots-Tag", "noindex")], [], "TestBot", 0)

    read().flags.clear()
    assert read().noindex
