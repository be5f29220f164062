"""robots-plus lint"""

from argparse import Namespace

from ..directives.usage import read_usage
from ..printable import printable
from ..robotstxt.lint import lint
from .sources import read_source
from .terminal import coloured, complain, print_json


def run(options: Namespace) -> int:
    copy = read_source(options.source).copy
    if copy.status >= 400:
        complain(f"{copy.url} answered {copy.answer}, so there is no file to check")
    findings = lint(copy.body, copy.charset, truncated=copy.truncated, read_usage=read_usage)
    if options.json:
        print_json([{"file": copy.url, **finding._asdict()} for finding in findings])
    else:
        for line, code, message in findings:
            print(f"{printable(copy.url)}:{line}: {coloured(code, 'yellow')} {message}")
    return int(bool(findings))
