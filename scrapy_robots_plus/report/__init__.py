"""What a crawl tells its user: progress, a closing summary and the report file."""

from scrapy.crawler import Crawler

from ..config import SettingError
from ..service import Service
from .audit import AuditTrail
from .page import ReportPage
from .progress import Progress
from .summary import Summary

__all__ = ["start_reports"]


def start_reports(crawler: Crawler, service: Service) -> list[object]:
    """The caller must keep the result, since signals do not keep their receivers alive."""
    reports: list[object] = [Progress(crawler, service), Summary(crawler)]
    if path := service.config.report:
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
    return reports
