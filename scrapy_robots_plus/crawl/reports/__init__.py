"""What a crawl tells its user: progress, a closing summary and the report file."""

from pathlib import Path

from scrapy.crawler import Crawler

from ...settings import SettingError
from .. import hooks
from .audit import AuditTrail
from .html import ReportPage
from .summary import Summary


def start_reports(crawler: Crawler, path: Path | None) -> None:
    reports: list[object] = [Summary(crawler)]
    hooks.shared_by(crawler)["reports"] = reports  # signals do not keep their receivers alive
    if path:
        is_page = path.suffix.lower() == ".html"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("a").close()
            reports.append((ReportPage if is_page else AuditTrail)(crawler, path))
        except OSError as error:
            raise SettingError(
                f"ROBOTS_PLUS_REPORT must be a path that can be written, not {str(path)!r}: "
                f"{error.strerror}."
            ) from None
