"""Runs the example, the tests or a benchmark in a virtual environment that it sets up itself.

python dev.py example [SPIDER] [scrapy crawl options]
python dev.py example fleet [REDIS_URL]
python dev.py test [pytest options]
python dev.py bench [NAME]
python dev.py soak | fuzz
python dev.py module NAME [arguments]

With --oldest before the command, it uses the oldest Scrapy that is supported.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
# That Scrapy cannot import a later Twisted, and its HTTP/2 handler fails with a later pyOpenSSL.
OLDEST = ["scrapy==2.14.0", "twisted<=25.5", "pyopenssl<26"]
MODULES = {
    "test": ["pytest", "-n", "6", "--dist", "worksteal"],  # Most wait, so 6 suits any machine.
    "bench": ["benchmarks"],
    "soak": ["benchmarks.soak"],
    "fuzz": ["benchmarks.fuzz"],
    "module": [],
}


def prepare(folder: Path, pins: list[str]) -> Path:
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    stamp, wanted = folder / "installed.toml", (ROOT / "pyproject.toml").read_bytes()
    wanted += " ".join(pins).encode()
    if not stamp.exists() or stamp.read_bytes() != wanted:
        print(f"Setting up {folder.name}", file=sys.stderr)
        if not python.exists():
            venv.create(folder, with_pip=True)
        pip = [python, "-m", "pip", "--disable-pip-version-check", "install", "--quiet"]
        subprocess.run([*pip, "--editable", ".[test]", *pins], cwd=ROOT, check=True)
        stamp.write_bytes(wanted)
    return python


def main(arguments: list[str]) -> int | str:
    oldest = arguments[:1] == ["--oldest"]
    command, *rest = arguments[oldest:] or [""]
    if command not in ("example", *MODULES):
        return __doc__
    python = prepare(ROOT / ".venv-oldest", OLDEST) if oldest else prepare(ROOT / ".venv", [])
    if command == "example":
        spider = [] if rest and not rest[0].startswith("-") else ["demo"]
        module, folder = ["scrapy", "crawl", *spider], ROOT / "example_project"
        if rest[:1] in (["fleet"], ["plan"]):
            module, rest = [f"example.{rest[0]}"], rest[1:]
    else:
        module, folder = MODULES[command], ROOT
    if command == "test":  # Each of the many processes that the tests start would compile anew.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with subprocess.Popen([python, "-m", *module, *rest], cwd=folder) as process:
        while True:
            try:
                return process.wait()
            except KeyboardInterrupt:  # it got the signal too, and may want to stop cleanly
                continue


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
