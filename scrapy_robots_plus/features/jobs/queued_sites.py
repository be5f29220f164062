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

    def note(most: int | None, is_known: bool = True) -> None:
        nonlocal noted
        largest = Counter(rows.queued()).most_common(most)
        # Another scheduler's queue cannot be seen, so an earlier run's figures must go.
        is_known &= bool(backlog.scheduler_queues)
        sites = {site.origin: size for site, size in largest} if is_known else None
        if store and sites != noted:
            noted = sites
            store.tell("", lambda store: store.update(QUEUED_SITES, partial(_replace, sites)))

    # After an early kill, the last run's figures would pass for ours. start() has yet to run.
    note(MOST_WHILE_RUNNING, is_known=bool(backlog.by_site))
    rows.on_stats.append(partial(note, MOST_WHILE_RUNNING))
    rows.on_closed.append(partial(note, None))


def _replace(sites: dict[str, int] | None, document: Document, now: float) -> None:
    document.clear()
    if sites is not None:
        document.update(sites=sites, expires_at=now + SECONDS_KEPT)
