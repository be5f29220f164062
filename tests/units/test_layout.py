"""Rules of the layout that import-linter cannot state."""

import ast
import re
import sys
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions

import grimp

from ..lab.crawl import ROOT

PACKAGE = ROOT / "scrapy_robots_plus"
OWNERS = {"host": "host.py", "gate": "gate.py", "origin": "origin.py", "state": "request.py"}


def nodes(paths, kind):
    for path in paths:
        found = ast.walk(ast.parse(path.read_text("utf-8")))
        yield from ((path.name, node) for node in found if isinstance(node, kind))


def test_only_its_own_file_changes_a_host_a_gate_an_origin_or_a_requests_state():
    writes = []
    for name, node in nodes(PACKAGE.rglob("*.py"), ast.Attribute):
        owner = OWNERS.get(ast.unparse(node.value).rpartition(".")[2].lstrip("_"))
        if owner not in (None, name) and isinstance(node.ctx, ast.Store):
            writes.append(f"{name}: {ast.unparse(node)}")
    assert writes == []


def test_no_files_import_each_other():
    """Imports within functions, and those for type checking, count too."""
    graph = grimp.build_graph(PACKAGE.name, cache_dir=None)
    imports = {
        module: graph.find_modules_directly_imported_by(module) - {module, PACKAGE.name}
        for module in graph.modules
    }
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules)


def test_each_import_is_declared():
    files = list(PACKAGE.rglob("*.py"))
    names = {alias.name for _, node in nodes(files, ast.Import) for alias in node.names}
    names |= {node.module for _, node in nodes(files, ast.ImportFrom) if not node.level}
    others = {name.partition(".")[0] for name in names} - {*sys.stdlib_module_names, "tomllib"}
    declared = set(re.findall(r'"([\w.-]+)', (ROOT / "pyproject.toml").read_text("utf-8")))
    installed = packages_distributions()
    spellings = {
        name: {one.lower().replace("_", "-") for one in installed.get(name, [name])}
        for name in others - {"backports", "compression"}
    }
    assert [name for name in spellings if not spellings[name] & declared] == []


def test_no_test_module_imports_another():
    imports = nodes(ROOT.glob("tests/**/*.py"), ast.ImportFrom)
    assert [name for name, node in imports if "test_" in (node.module or "")] == []
