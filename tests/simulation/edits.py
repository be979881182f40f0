"""Edits that take one part out of a function, and still fit it after any name has changed.

An edit quotes its part as a Python expression. Only the shape of that piece counts, so
`send.key == key` also fits `write.number == wanted`. With `if ` in front, it fits only the whole
condition of an `if`. Where several parts fit, `nth` says which is meant, counting from 1.

In what the part becomes, a name stands for whatever the part has in that name's place. Anything
else is imported and given as `other`, and is written `OTHER`.
"""

import ast
import builtins
import copy
from collections.abc import Iterator
from typing import NamedTuple

OTHER = "OTHER"
NAME_FIELDS = {ast.Name: "id", ast.Attribute: "attr", ast.keyword: "arg", ast.arg: "arg"}


class Edit(NamedTuple):
    piece: str
    """Empty for the whole function."""

    becomes: str
    nth: int = 0
    other: object = None

    def part_of(self, function: ast.FunctionDef) -> ast.expr:
        """Raises LookupError, with the candidates, unless just one part is meant."""
        parts, shape = _parts(function), _shape(parsed(self.piece))
        if self.piece.startswith("if "):
            conditions = {node.test for node in ast.walk(function) if isinstance(node, ast.If)}
            parts = [part for part in parts if part in conditions]
        fitting = [part for part in parts if _shape(part) == shape]
        if 0 < self.nth <= len(fitting) or (len(fitting), self.nth) == (1, 0):
            return fitting[self.nth - 1]
        listed = [f"nth={nth}: {ast.unparse(part)}" for nth, part in enumerate(fitting, 1)]
        listed = listed or [ast.unparse(part) for part in parts if not isinstance(part, ast.Name)]
        problem = f"{function.name} has {len(fitting)} parts shaped like `{self.piece}`."
        raise LookupError("\n  ".join([f"{problem} Choose one of these:", *listed]))

    def made_in(self, function: ast.FunctionDef) -> ast.FunctionDef:
        """Gives an edited copy. Raises LookupError."""
        new = parsed(self.becomes)
        if self.piece:
            part = self.part_of(function)
            _translate(new, parsed(self.piece), part)
            # `deepcopy` takes the new part for the copy that it has already made of the old.
            edited = copy.deepcopy(function, {id(part): new})
        else:
            edited = copy.copy(function)
            edited.body = [ast.Return(new)]
        return ast.fix_missing_locations(edited)


def true(condition: str, nth: int = 0) -> Edit:
    return Edit(condition, "True", nth)


def false(condition: str, nth: int = 0) -> Edit:
    return Edit(condition, "False", nth)


def drop(piece: str, nth: int = 0) -> Edit:
    """The call is not made, or the value is None."""
    return Edit(piece, "None", nth)


def always(result: object) -> Edit:
    """The function does nothing but give this."""
    return Edit("", OTHER, other=result)


def names_in(tree: ast.AST) -> Iterator[tuple[ast.AST, str, str]]:
    """Each node that has a name, with the field that holds it and the name."""
    for node in ast.walk(tree):
        if (field := NAME_FIELDS.get(type(node))) and (name := getattr(node, field)):
            yield node, field, name


def _parts(function: ast.FunctionDef) -> list[ast.expr]:
    """In reading order. `a.b` is no part of `a.b.c` or of `a.b()`, which keeps `nth` small."""
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    owners = (node.value for node in nodes if isinstance(node, ast.Attribute))
    prefixes = {node.func for node in nodes if isinstance(node, ast.Call)}
    prefixes |= {owner for owner in owners if not isinstance(owner, ast.Call)}
    parts = (node for node in nodes if isinstance(node, ast.expr) and node not in prefixes)
    return sorted(parts, key=lambda part: (part.lineno, part.col_offset))


def _shape(part: ast.expr) -> str:
    nameless = copy.deepcopy(part)
    for node, field, _ in names_in(nameless):
        setattr(node, field, "_")
    return ast.dump(nameless)


def _translate(new: ast.expr, piece: ast.expr, part: ast.expr) -> None:
    """Give `new` the names that the part has today, in place of those that the piece quotes."""
    pairs = zip(names_in(piece), names_in(part), strict=True)
    today = {(field, quoted): name for (_, field, quoted), (_, _, name) in pairs}
    for node, field, name in names_in(new):
        if (field, name) in today:
            setattr(node, field, today[field, name])
        elif not (isinstance(node, ast.Name) and name in (OTHER, *dir(builtins))):
            raise LookupError(f"`{ast.unparse(piece)}` has no `{name}`: give it as `other`.")


def parsed(expression: str) -> ast.expr:
    return ast.parse(expression.removeprefix("if "), mode="eval").body
