"""robots-plus hand-back"""

from argparse import Namespace

from ..robotstxt.text import printable
from .named_stores import queues_at
from .terminal import CommandError


def run(options: Namespace) -> int:
    with queues_at(options.store_url, options.key) as queues:
        for queue in queues:
            if (fleet := queue.heartbeat()).alive:
                raise CommandError(
                    f"{queue.key} has workers, which would take its requests again. Stop them "
                    "first. One that was killed counts for 20 seconds"
                )
            for worker in fleet.dead:
                queue.return_claims(worker, "left")
            print(f"Moved {queue.hand_back():,} requests to {printable(queue.key)}")
    if not queues:
        print("No PoliteRedisQueue has anything there.")
    return 0
