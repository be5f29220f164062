"""Which controls are live."""

import pytest

from scrapy_robots_plus.politeness.backoff.control import is_live_answer
from scrapy_robots_plus.politeness.backoff.tries import Failure


@pytest.mark.parametrize(
    ("headers", "is_live"),
    [
        ({}, True),
        ({"x-cache": "MISS", "age": "0", "etag": '"hit"'}, True),
        ({"cache-control": "max-age=0, stale-while-revalidate=60"}, True),
        ({"cache-status": "Edge; fwd=uri-miss"}, True),
        ({"last-modified": "Mon, 01 Jan 2024 00:00:00 GMT"}, False),
        ({"age": "3"}, False),
        ({"x-cache": "Hit from cloudfront"}, False),
        ({"x-cache": "MISS, TCP_HIT"}, False),
        ({"cf-cache-status": "STALE"}, False),
        ({"cache-status": "Edge; hit; ttl=3"}, False),
    ],
)
def test_which_answers_are_live(headers, is_live):
    assert is_live_answer(headers, Failure.ERROR) is is_live


@pytest.mark.parametrize(
    ("headers", "is_live"),
    [
        ({}, True),
        ({"age": "3"}, False),
        ({"age": "3", "last-modified": "Mon, 01 Jan 2024 00:00:00 GMT"}, True),
    ],
)
def test_a_static_file_shows_that_there_is_no_ban_but_a_cached_page_does_not(headers, is_live):
    assert is_live_answer(headers, Failure.FORBIDDEN) is is_live
