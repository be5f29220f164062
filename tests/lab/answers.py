"""The robots.txt files, answers and settings that many tests share."""

import json

from .web import RESET, Answer

RULES = "User-agent: *\nDisallow: /private\n"
DOWN = Answer(status=503)


def paced(seconds):
    return f"{RULES}Crawl-delay: {seconds}\n"


def pause(seconds):
    return Answer(status=503, headers={"Retry-After": seconds})


def down_until(sim, seconds, failure=RESET, answer=RULES):
    back_at = sim.now + seconds
    return lambda _: failure if sim.now < back_at else answer


TRAINING = {"ROBOTS_PLUS_PURPOSES": ["ai-train"]}


TDMREP = "/.well-known/tdmrep.json"


RESERVED = json.dumps(
    [
        {"location": "/papers/free/", "tdm-reservation": 0},
        {"location": "/papers/", "tdm-reservation": 1},
        {"location": "/*.pdf$", "tdm-reservation": "1"},
        {"location": "/papers/later/", "tdm-reservation": 0},
        "nonsense",
    ]
)
CHALLENGE = Answer("<p>Just a moment", 403, {"cf-mitigated": "challenge"})
