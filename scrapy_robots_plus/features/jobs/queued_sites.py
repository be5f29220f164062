"""Notes in a job's store what each site has queued, since only a crawl can read the queue."""

from collections import Counter
from functools import partial

from ...core.interfaces import Document, StoreCalls
from ...crawl.flow.backlog import Backlog
from ...crawl.reports.sites import SiteRows
from ...stores import QUEUED_SITES

MOST_WHILE_RUNNING = 1000
SECONDS_KEPT = 10 * 365 * 86400


def note_queued_sites(rows: SiteRows, store: StoreCalls | None, backlog: Backlog) -> None:
    noted: object = ()

    def note(is_running: bool, is_known: bool = True) -> None:
        nonlocal noted
        largest = Counter(rows.queued()).most_common(MOST_WHILE_RUNNING if is_running else None)
        # Another scheduler's queue cannot be seen, so an earlier run's figures must go.
        is_known &= bool(backlog.scheduler_queues)
        sites = {site.origin: size for site, size in largest} if is_known else None
        if store and (sites, is_running) != noted:
            noted, change = (sites, is_running), partial(_replace, sites, is_running)
            store.tell("", lambda store: store.update(QUEUED_SITES, change))

    # After an early kill, the last run's figures would pass for ours. start() has yet to run.
    note(is_running=True, is_known=bool(backlog.by_site))
    rows.on_stats.append(partial(note, is_running=True))
    rows.on_closed.append(partial(note, is_running=False))


def _replace(
    sites: dict[str, int] | None, is_running: bool, document: Document, now: float
) -> None:
    document.clear()
    if sites is not None:
        document.update(sites=sites, is_running=is_running, expires_at=now + SECONDS_KEPT)
