"""Removes each rule of the back-off once, and lists those that no test of its states misses."""

import ast
import multiprocessing
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from .tools import heading, row

ROOT = Path(__file__).parent.parent
FOLDER = Path("scrapy_robots_plus/politeness/backoff")
FILES = ("judge.py", "pages.py", "evidence.py", "control.py")
TESTS = ROOT / "tests/units/backoff"
WITHOUT_PLUGINS = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # They are slow to load.


def removals(node):
    """A rule is a part of a condition, a branch, or a change of state."""
    if isinstance(node, ast.BoolOp):
        for part in node.values:
            yield part, ast.Constant(isinstance(node.op, ast.And))
    elif isinstance(node, (ast.If, ast.IfExp)):
        yield node.test, ast.Constant(False)
    elif (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)) or isinstance(
        node, ast.AugAssign
    ):
        yield node, ast.Pass()
    elif isinstance(node, ast.Assign):
        for target in node.targets:
            fields = (one for one in ast.walk(target) if isinstance(one, ast.Attribute))
            yield from ((one, ast.Name("_")) for one in fields if isinstance(one.ctx, ast.Store))


class Without(ast.NodeTransformer):
    def __init__(self, rule, replacement):
        self.rule, self.replacement = rule, replacement

    def visit(self, node):
        return self.replacement if node is self.rule else self.generic_visit(node)


def rules_of(name):
    tree = ast.parse((ROOT / FOLDER / name).read_text())
    return tree, [removal for node in ast.walk(tree) for removal in removals(node)]


def passes_with(name, source):
    with TemporaryDirectory() as folder:
        shutil.copytree(ROOT / FOLDER.parts[0], Path(folder, FOLDER.parts[0]))
        Path(folder, FOLDER, name).write_text(source)
        shutil.copytree(TESTS, Path(folder, "tests"))
        command = [sys.executable, "-m", "pytest", "-qx", "--assert=plain", "--tb=no"]
        run = partial(subprocess.run, cwd=folder, env=WITHOUT_PLUGINS, capture_output=True)
        with suppress(subprocess.TimeoutExpired):
            return run(command, timeout=20).returncode == 0
        return False


def if_untested(name, number):
    tree, rules = rules_of(name)
    rule, replacement = rules[number]
    shown = f"{name}:{rule.lineno}: {ast.unparse(rule)}"
    return passes_with(name, ast.unparse(Without(rule, replacement).visit(tree))) and shown


def run():
    assert passes_with(FILES[0], (ROOT / FOLDER / FILES[0]).read_text()), "A test fails already."
    heading("File", "Rules", "Of those, removed unnoticed")
    untested = []
    with multiprocessing.Pool() as pool:
        for name in FILES:
            rules = [(name, number) for number in range(len(rules_of(name)[1]))]
            untested += (found := list(filter(None, pool.starmap(if_untested, rules))))
            row(name, len(rules), len(found))
    print("", *untested, sep="\n")
