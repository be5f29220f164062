"""The patches of Scrapy that only a crawl with a purpose gets, and why nothing public would do."""

from scrapy.core.engine import ExecutionEngine

from ...crawl.compat.patches import Wrapper, around


def around_download(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """No spider middleware sees what download_async returns."""
    around(engine, "download_async", wrapper)


def around_media_requests(pipeline: object, wrapper: Wrapper) -> None:
    """The user's own ImagesPipeline would otherwise have to derive from one of ours."""
    around(pipeline, "get_media_requests", wrapper)
