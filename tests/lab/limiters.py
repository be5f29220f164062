"""Rate limiters, to stand as a site's answer."""

import math

from .web import Answer


class Limiter:
    """`status` and `headers` make its refusal, and each answer takes `after` seconds."""

    def __init__(self, status=429, headers=None, after=0):
        self.refused = 0
        self._status, self._headers, self._after = status, headers or {}, after

    def __call__(self, arrival):
        if self.allows(arrival.at):
            return Answer("text", headers=self.announcement(arrival.at), after=self._after)
        self.refused += 1
        return Answer(status=self._status, headers=self.announcement(arrival.at) | self._headers)

    def before(self, answer):
        """This limiter, in front of another answer."""

        def limited(arrival):
            own = self(arrival)
            return answer if own.status == 200 else own

        return limited

    def announcement(self, now):
        return {}


class TokenBucket(Limiter):
    def __init__(self, rate, size, **options):
        super().__init__(**options)
        self._rate, self._size, self._full_at = rate, size, -math.inf

    def allows(self, now):
        full_at = max(self._full_at, now) + 1 / self._rate
        if allowed := full_at - now <= self._size / self._rate + 1e-9:
            self._full_at = full_at
        return allowed

    def least_seconds(self, pages):
        return (pages - self._size) / self._rate


class FixedWindow(Limiter):
    """`announce` makes headers from the requests left and the seconds to the next window."""

    def __init__(self, limit, seconds, announce=None, **options):
        super().__init__(**options)
        self._limit, self._seconds, self._announce = limit, seconds, announce
        self._ends_at, self._used = None, 0

    def allows(self, now):
        self._ends_at = self._ends_at or now
        while now >= self._ends_at:
            self._ends_at, self._used = self._ends_at + self._seconds, 0
        self._used += 1
        return self._used <= self._limit

    def announcement(self, now):
        left = max(self._limit - self._used, 0), math.ceil(self._ends_at - now)
        return self._announce(*left) if self._announce else {}

    def least_seconds(self, pages):
        return (math.ceil(pages / self._limit) - 1) * self._seconds


def ratelimit_header(remaining, seconds):
    return {"RateLimit": f'"default";r={remaining};t={seconds}'}
