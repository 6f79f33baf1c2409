"""Reads what the source says of a class, and turns it into Markdown."""

import ast
import inspect
import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise

from manual.papers import with_links


def text_of(thing: object) -> str:
    """Its own docstring, and not one that it inherits."""
    return with_links(inspect.cleandoc(thing.__doc__ or ""))


@cache
def members(cls: type) -> dict[str, str]:
    """The docstrings of a class's own methods, and the strings that follow its attributes, in the source's order."""
    (definition,) = ast.parse(inspect.getsource(cls)).body
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for statement, following in pairwise([*definition.body, None]):
        if isinstance(statement, ast.FunctionDef):
            found[statement.name] = ast.get_docstring(statement) or ""
        elif isinstance(statement, ast.AnnAssign):
            is_described = isinstance(following, ast.Expr)
            found[ast.unparse(statement.target)] = ast.literal_eval(following.value) if is_described else ""
    return {name: inspect.cleandoc(text) for name, text in found.items()}


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(re.sub(r"\s+", " ", cell).replace("|", r"\|") for cell in cells) + " |"

    lines = [line(row) for row in rows]
    return "\n".join([line(columns), "|---" * len(columns) + "|", *lines]) if lines else ""
