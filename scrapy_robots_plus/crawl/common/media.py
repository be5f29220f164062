"""Tells a media pipeline's requests from awaited ones, which are pages. Both have no callback."""

from collections.abc import Callable
from typing import Any

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.pipelines.media import MediaPipeline

from ..compat import hooks, patches

MEDIA = "robots_plus_media"  # The mark is a meta key, so that retries and redirects have it too.


def mark_media_requests(engine: ExecutionEngine) -> None:
    for pipeline in hooks.pipelines(engine):
        if isinstance(pipeline, MediaPipeline):
            patches.around_media_download(pipeline, _mark)


def _mark(original: Callable[..., Any], request: Request, *args: Any, **kwargs: Any) -> Any:
    request.meta[MEDIA] = True
    return original(request, *args, **kwargs)
