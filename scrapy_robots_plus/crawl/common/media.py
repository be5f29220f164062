"""Tells a media pipeline's requests from awaited ones, which are pages. Both have no callback."""

from collections.abc import Callable
from typing import Any

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.pipelines.media import MediaPipeline
from twisted.python.failure import Failure

from ..compat import hooks, patches

MEDIA = "robots_plus_media"  # The mark is a meta key, so that retries and redirects have it too.


def mark_media_requests(engine: ExecutionEngine) -> None:
    for pipeline in _media_pipelines(engine):
        patches.around_media_download(pipeline, _mark)


def forget_failed_media(engine: ExecutionEngine) -> None:
    """A media pipeline remembers a failure for the whole run, and would not ask again."""
    for pipeline in _media_pipelines(engine):
        results = pipeline.spiderinfo.downloaded
        for key in [key for key, result in results.items() if isinstance(result, Failure)]:
            del results[key]


def _media_pipelines(engine: ExecutionEngine) -> list[MediaPipeline]:
    return [one for one in hooks.pipelines(engine) if isinstance(one, MediaPipeline)]


def _mark(original: Callable[..., Any], request: Request, *args: Any, **kwargs: Any) -> Any:
    request.meta[MEDIA] = True
    return original(request, *args, **kwargs)
