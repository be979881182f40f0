"""Finds an import that works on a laptop, from its virtual environment, and not in Lambda."""

import ast
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

# Parts of Surestep that need a package which its own pins leave out.
EXTRAS = {"surestep.sql": "sqlalchemy"}


def missing_import(file: Path, bundle: Path) -> str | None:
    """The first package that the file is sure to import, and that the bundle lacks."""
    if file.suffix != ".py" or file.name.startswith(("test_", "conftest")):
        return None
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:
        return None  # It may be for a newer Python than this one.
    # A script, such as an MCP server, also imports what is beside it.
    places = [str(bundle), str(file.parent)]
    for module in _imports(tree):
        package = EXTRAS.get(module) or module.partition(".")[0]
        if package not in sys.stdlib_module_names and not PathFinder.find_spec(package, places):
            return package
    return None


def _imports(node: ast.AST) -> Iterator[str]:
    """Not those under a condition: they may be optional, or only for a type checker."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield node.module
    elif not isinstance(node, ast.If | ast.Try | ast.With):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child)
