"""robots-plus report"""

from argparse import Namespace
from pathlib import Path

from ..features.audit.report_page import Report
from ..robotstxt.text import printable
from .terminal import CommandError, complain
from .trails.reading import MALFORMED, merged_lines


def run(options: Namespace) -> int:
    page, report, unread = Path(options.output), Report(), []
    if page.suffix.lower() not in (".html", ".htm"):  # A slip must not overwrite a trail.
        raise CommandError(f"give -o a name that ends in .html, not {page}")

    def note_unread(file: str, number: int, is_cut_off: bool) -> None:
        if not is_cut_off:
            unread.append(f"{file}:{number}")

    for line in merged_lines(options.trails, note_unread):
        try:
            report.add(line.event)
        except MALFORMED:
            note_unread(line.file, line.number, is_cut_off=False)
    if not report.runs:
        raise CommandError("there is no start of a run, so it is no trail, or one from 0.1.0")
    try:
        page.write_text(report.page(), encoding="utf-8", errors="replace")
    except OSError as error:
        raise CommandError(f"cannot write {page}: {error.strerror}") from None
    if unread:
        complain(f"lines that are damaged, and left out: {len(unread):,}. The first is {unread[0]}")
    print(
        f"Wrote {printable(str(page))}. Runs: {len(report.runs):,}, sites: {len(report.sites):,}."
    )
    return int(bool(unread))
