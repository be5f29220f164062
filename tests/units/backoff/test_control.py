"""Which controls are live."""

import pytest

from scrapy_robots_plus.politeness.backoff.control import has_reached_the_application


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
    assert has_reached_the_application(headers) is is_live
