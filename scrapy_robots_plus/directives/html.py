"""A page's meta tags, from the tree that lxml made of it."""

from collections.abc import Iterator
from typing import Any


def metas_of(root: Any) -> Iterator[tuple[str, str]]:
    for top in (root, *root.itersiblings()):  # What follows an early </html> is a sibling.
        for meta in top.iter("meta"):
            if name := meta.get("name"):
                yield name, meta.get("content", "")
