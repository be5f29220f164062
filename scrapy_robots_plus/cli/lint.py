"""robots-plus lint"""

from argparse import Namespace

from ..features.purposes.usage import read_usage
from ..robotstxt.lint import lint
from ..robotstxt.text import printable
from .sources import read_source
from .terminal import coloured, complain, print_json


def run(options: Namespace) -> int:
    file = read_source(options.source).file
    if file.status >= 400:
        complain(f"{file.url} answered {file.status_text}, so there is no file to check")
    findings = lint(file.body, file.charset, truncated=file.truncated, read_usage=read_usage)
    if options.json:
        print_json([{"file": file.url, **finding._asdict()} for finding in findings])
    else:
        for line, code, message in findings:
            print(f"{printable(file.url)}:{line}: {coloured(code, 'yellow')} {message}")
    return int(bool(findings))
