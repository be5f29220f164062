"""Scrapy's responses in the terms of the fetch policy."""

from scrapy.http import Response

from ..policy import Reply
from ..policy.bodies import bounded_reply


def plain_headers(response: Response) -> dict[str, str]:
    return {
        name.decode("latin-1").lower(): values[-1].decode("latin-1")
        for name, values in response.headers.items()
        if values
    }


def reply_of(response: Response, max_size: int) -> Reply:
    return bounded_reply(response.status, plain_headers(response), response.body, max_size)
