"""get_directives, for a response of any of the three libraries."""

from typing import Any

from .features.purposes.directives import Directives


def get_directives(response: Any, user_agent: str | None = None) -> Directives:
    """What robots.txt, the headers and the meta tags say about the use of a page.

    `user_agent` defaults to the name under which the page was requested.
    """
    # Imported late, so that a program needs only the library that it uses.
    if hasattr(response, "status_code"):
        from .client.pages import directives_of

        return directives_of(response, user_agent)
    from .features.purposes import pages

    return pages.get_directives(response, user_agent)
