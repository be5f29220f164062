"""Kinds of site. Each function makes one from dice, a number of pages and a latency."""

from dataclasses import dataclass, replace
from functools import partial

from .answers import RULES
from .limiters import FixedWindow, TokenBucket, ratelimit_header
from .web import RESET, Answer

ERRORS = (502, 503, 503, 504, 521, 429, RESET)
LONG_AGO = "Mon, 01 Jan 2024 00:00:00 GMT"


@dataclass
class Made:
    """A site: its answers, and what a crawl may be expected to get from it."""

    answer: object
    robots: object = RULES
    unsound: frozenset = frozenset()  # The numbers of the pages that do not always work.
    broken: int = 0  # How many pages never work.
    imposed: float = 0  # It is down, or limits the rate, for this many seconds.
    is_healthy: bool = False
    limiter: object = None


def number_of(arrival):
    return int(arrival.path.removeprefix("/page"))


def failure(error, after):
    return RESET if error is RESET else Answer(status=error, after=after)


def healthy(dice, pages, latency):
    return Made(Answer(after=latency), is_healthy=True)


def slow(dice, pages, latency):
    return Made(
        Answer(after=dice.uniform(2, 8)), Answer(RULES, after=dice.uniform(0, 12)), is_healthy=True
    )


def flaky(dice, pages, latency):
    share = dice.choice([0.02, 0.05, 0.1, 0.2, 0.3])
    bad = failure(dice.choice(ERRORS), dice.choice([latency, 0.01]))
    return Made(
        lambda _: bad if dice.random() < share else Answer(after=latency),
        unsound=frozenset(range(pages)),
    )


def with_broken(numbers, dice, latency, errors=ERRORS):
    error, numbers = dice.choice(errors), frozenset(numbers)
    bad = failure(error, dice.choice([latency, 0.01]))
    return Made(
        lambda arrival: bad if number_of(arrival) in numbers else Answer(after=latency),
        unsound=numbers,
        broken=len(numbers),
    )


def broken_urls(dice, pages, latency, errors=ERRORS):
    numbers = dice.sample(range(pages), int(dice.uniform(0, 0.3) * pages))
    return with_broken(numbers, dice, latency, errors)


def few_broken_urls(dice, pages, latency):
    numbers = dice.sample(range(pages), int(dice.uniform(0, 0.1) * pages))
    return with_broken(numbers, dice, latency)


def broken_section(dice, pages, latency, errors=ERRORS):
    size = int(dice.uniform(0.01, 0.3) * pages)
    first = dice.randint(0, pages - size)
    return with_broken(range(first, first + size), dice, latency, errors)


def dead(dice, pages, latency):
    return Made(RESET, RESET, frozenset(range(pages)), pages, imposed=max(pages, 20))


def outage(dice, pages, latency, errors=ERRORS, least_served=0, longest=90):
    bad, served, seconds = (
        failure(dice.choice(errors), 0.01),
        dice.randrange(least_served, pages),
        dice.uniform(1, longest),
    )
    times = []

    def answer(arrival):
        times.append(arrival.at)
        is_down = len(times) > served and arrival.at < times[served] + seconds
        return bad if is_down else Answer(after=latency)

    # Waits that double can find a site back as late again as it was away.
    return Made(answer, imposed=min(2 * seconds, seconds + 60))


def new_limiter(dice, latency, kind=None, status=None, rates=(1 / 3, 0.5, 2, 5, 10, 50), **more):
    rate, status = dice.choice(rates), status or dice.choice([429, 429, 503, 420, 430])
    if (kind or dice.choice(["bucket", "window"])) == "bucket":
        return TokenBucket(rate, dice.choice([1, 3, 10, 30]), status=status, after=latency, **more)
    limit = dice.choice([one for one in (20, 50, 100) if one / rate <= 100])
    return FixedWindow(limit, limit / rate, status=status, after=latency, **more)


def imposed_by(limiter, pages):
    """It is above 0 even if the limit is never reached."""
    return max(limiter.least_seconds(pages), 1)


def limited(dice, pages, latency, **options):
    limiter = new_limiter(dice, latency, **options)
    return Made(limiter, imposed=imposed_by(limiter, pages), limiter=limiter)


def partly_limited(dice, pages, latency, **options):
    """nginx often limits an application's pages, and not the files beside them."""
    limiter = new_limiter(dice, latency, kind="bucket", status=503, **options)
    free = frozenset(dice.sample(range(pages), int(dice.choice([0.2, 0.5, 0.8]) * pages)))
    return Made(
        lambda arrival: Answer(after=latency) if number_of(arrival) in free else limiter(arrival),
        imposed=imposed_by(limiter, pages - len(free)),
        limiter=limiter,
    )


def limited_with_headers(dice, pages, latency):
    if dice.random() < 0.5:
        return limited(dice, pages, latency, kind="window", announce=ratelimit_header)
    status = dice.choice([403, 429, 503])
    return limited(dice, pages, latency, status=status, headers={"Retry-After": dice.randint(1, 5)})


def limited_and_flaky(dice, pages, latency, **options):
    limiter = new_limiter(dice, latency, status=dice.choice([429, 503]), **options)

    def answer(arrival):
        allowed = limiter(arrival)
        return Answer(status=502) if allowed.status == 200 and dice.random() < 0.1 else allowed

    return Made(
        answer,
        unsound=frozenset(range(pages)),
        imposed=imposed_by(limiter, pages / 0.9),
        limiter=limiter,
    )


def limited_route(dice, pages, latency):
    limiter, every = new_limiter(dice, latency, status=429), dice.choice([2, 5, 20])
    return Made(
        lambda arrival: Answer(after=latency) if number_of(arrival) % every else limiter(arrival),
        imposed=imposed_by(limiter, pages / every),
    )


def misleading_headers(dice, pages, latency):
    used_up = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 3000}
    roomy = {"X-RateLimit-Remaining": 900, "X-RateLimit-Reset": 3000, "Retry-After": 3000}
    answers = [
        lambda arrival: Answer(headers={} if number_of(arrival) else used_up, after=latency),
        Answer(headers=used_up, after=latency),
        Answer(headers=used_up | {"Age": 500}, after=latency),
        lambda _: Answer(status=503 if dice.random() < 0.01 else 200, headers=roomy, after=latency),
        Answer(headers={"Retry-After": 3000}, after=latency),
    ]
    return Made(dice.choice(answers))


def broken_products(dice, pages, latency):
    """Only every tenth page works, which is a listing if the pages link to each other."""
    return with_broken((n for n in range(pages) if n % 10), dice, latency, (500, 502, 403))


def broken_last_page(dice, pages, latency):
    return with_broken([pages - 1], dice, latency, (500, 502, 503, 403))


def broken_and_static(dice, pages, latency):
    made = broken_urls(dice, pages, latency)
    return with_headers(made, {"Last-Modified": LONG_AGO})


def one_url_names_a_time(dice, pages, latency):
    number, seconds = dice.randrange(pages), dice.choice([5, 3600])
    bad = Answer(status=503, headers={"Retry-After": seconds})
    return Made(
        lambda arrival: bad if number_of(arrival) == number else Answer(after=latency),
        unsound=frozenset([number]),
        broken=1,
    )


def used_up_route(dice, pages, latency):
    made = one_url_names_a_time(dice, pages, latency)
    bad = Answer(status=429, headers={"Retry-After": 3500})
    return replace(
        made, answer=lambda one: bad if made.answer(one).status != 200 else made.answer(one)
    )


def outage_with_500(dice, pages, latency):
    return outage(dice, pages, latency, errors=[500], least_served=10)


def ban(dice, pages, latency):
    """A firewall keeps robots.txt from the client too."""
    made, latest = outage(dice, pages, latency, errors=[403], least_served=10, longest=25), []

    def answer(arrival):
        latest[:] = [made.answer(arrival)]
        return latest[0]

    def robots(arrival):
        is_banned = latest and latest[0].status == 403 and answer(arrival).status == 403
        return latest[0] if is_banned else RULES

    return replace(made, answer=answer, robots=robots)


def few_connections(dice, pages, latency):
    most, ends = dice.choice([1, 2, 4]), []

    def answer(arrival):
        ends[:] = [end for end in ends if end > arrival.at + 1e-6]
        if len(ends) >= most:
            return Answer(status=503, after=latency)
        ends.append(arrival.at + latency)
        return Answer(after=latency)

    return Made(answer, imposed=pages * latency / most)


def with_headers(made, headers):
    def answer(arrival):
        given = made.answer(arrival)
        return replace(given, headers=headers) if getattr(given, "status", 0) == 200 else given

    return replace(made, answer=answer)


def behind_a_cache(made):
    cached = set()

    def answer(arrival):
        if arrival.path in cached:
            return Answer(headers={"X-Cache": "HIT"})
        given = made.answer(arrival)
        if getattr(given, "status", 0) == 200:
            cached.add(arrival.path)
        return given

    return replace(made, answer=answer)


def cached_outage(dice, pages, latency):
    return behind_a_cache(outage(dice, pages, latency))


def cached_ban(dice, pages, latency):
    return behind_a_cache(ban(dice, pages, latency))


def cached_limiter(dice, pages, latency, **options):
    return behind_a_cache(limited(dice, pages, latency, status=503, **options))


def cached_broken_section(dice, pages, latency):
    return behind_a_cache(broken_section(dice, pages, latency))


def layered(dice, pages, latency, front, back):
    """Two faults on one site. Only what `front` serves reaches `back`, as behind a proxy."""
    first, second = front(dice, pages, latency), back(dice, pages, latency)

    def answer(arrival):
        given = first.answer(arrival)
        return second.answer(arrival) if getattr(given, "status", 0) == 200 else given

    # Each of a broken page's usual tries takes its share of a limit.
    imposed = first.imposed * (pages + 2 * second.broken) / pages + second.imposed
    unsound = first.unsound | second.unsound
    return Made(answer, first.robots, unsound, second.broken, imposed, limiter=first.limiter)


def limited_and_broken(dice, pages, latency, broken=broken_urls, **options):
    behind = partial(broken, errors=(500, 502, 503, RESET))
    return layered(dice, pages, latency, partial(limited, **options), behind)


def two_faults(dice, pages, latency):
    front = dice.choice([limited, limited, limited_with_headers, outage, ban, few_connections])
    back = dice.choice([broken_urls, broken_section, broken_products, one_url_names_a_time, outage])
    made = layered(dice, pages, latency, front, back)
    return behind_a_cache(made) if dice.random() < 0.2 else made


FIRST_KINDS = (
    *(healthy, slow, flaky, broken_urls, broken_section, dead, outage),
    *(limited, limited_with_headers, limited_and_flaky, limited_route, misleading_headers),
)
KINDS = (
    *FIRST_KINDS,
    *(broken_products, broken_last_page, broken_and_static, one_url_names_a_time, used_up_route),
    *(outage_with_500, ban, few_connections, cached_outage, cached_limiter, cached_broken_section),
)
