"""Two scrapy-redis workers crawl a slow site beside a fast one, and one of them is killed."""

import shutil
import socket
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import ExitStack
from tempfile import TemporaryDirectory

from example.site import Site

SLOW_PAGES, FAST_PAGES = 12, 100


def wait_until(condition: Callable[[], object], processes: list[subprocess.Popen]) -> None:
    while not condition():
        for process in processes:
            if process.poll():
                sys.exit(f"{process.args} has failed with the status {process.returncode}.")
        time.sleep(0.01)


def start(stack: ExitStack, command: list[str], **options: object) -> subprocess.Popen:
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.kill)
    return process


def start_redis(stack: ExitStack) -> str:
    if not (program := shutil.which("redis-server") or shutil.which("valkey-server")):
        sys.exit("Install redis-server, or give the URL of a running one.")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    folder = stack.enter_context(TemporaryDirectory())
    server = start(stack, command, cwd=folder, stdout=subprocess.DEVNULL)

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(listens, [server])
    return f"redis://127.0.0.1:{port}/0"


def main() -> int:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("redis_url", nargs="?", help="default: a server that it starts itself")
    redis_url = parser.parse_args().redis_url
    # Two names for this machine, since turns go by host name.
    slow, fast = Site("User-agent: *\nCrawl-delay: 0.5\n", {}), Site("", {}, host="localhost")
    with ExitStack() as stack:
        redis_url = redis_url or start_redis(stack)
        command = [
            sys.executable,
            "-m",
            "scrapy",
            "crawl",
            "worker",
            "-s",
            f"REDIS_URL={redis_url}",
        ]
        command += ["-a", f"slow={slow.url}", "-a", f"fast={fast.url}"]
        workers = [start(stack, command) for _ in range(2)]
        wait_until(lambda: len(fast.paths) == FAST_PAGES, workers)
        print(f"The fast site is done, and the slow one is at page {len(slow.paths)}.", flush=True)
        wait_until(lambda: len(slow.paths) >= SLOW_PAGES / 2, workers)
        subprocess.run([sys.executable, "-m", "scrapy_robots_plus", "status", redis_url])
        workers[0].kill()
        print("One worker is killed. What it had claimed returns within 30 seconds.", flush=True)
        status = workers[1].wait()
    print(f"{len(slow.paths | fast.paths)} of {SLOW_PAGES + FAST_PAGES} pages were fetched.")
    print(slow.report())
    return status


if __name__ == "__main__":
    sys.exit(main())
