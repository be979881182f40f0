"""Counts a user's lines of code. `make lint` keeps every file here formatted alike by ruff."""

import ast
from pathlib import Path

RULE = "lines that are not blank, a comment, a docstring or an import"


def lines_of(*files):
    return sum(count(Path(file).read_text(encoding="utf-8")) for file in files)


def count(source):
    skipped = set()
    for node in ast.walk(ast.parse(source)):
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if is_docstring or isinstance(node, ast.Import | ast.ImportFrom):
            skipped.update(range(node.lineno, node.end_lineno + 1))
    kept = (line.strip() for n, line in enumerate(source.splitlines(), 1) if n not in skipped)
    return sum(bool(line) and not line.startswith("#") for line in kept)
