"""A hash of the code that a class or function runs, blind to comments, docstrings and layout.

It covers the definition and, in turn, every top-level definition that it names, through imports,
within this package and the folder of the plug-in. Installed libraries are not followed.
"""

import ast
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from mers_ray.store.files import digest

PACKAGE = Path(__file__).resolve().parents[1]
# Where results are kept and how errors are worded cannot change a number.
PLUMBING = (
    "mers_ray.store",
    "mers_ray.common.errors",
    "mers_ray.common.settings",
    "mers_ray.common.registry",
)
EVERYTHING = "*"
ON_IMPORT = ""


@dataclass(frozen=True, eq=False)
class _Statement:
    text: str
    names: frozenset[str]
    imports: tuple[ast.Import | ast.ImportFrom, ...]


# A process reads a file once: a later edit does not change the code that it has loaded.
_parsed: dict[Path, dict[str, list[_Statement]]] = {}


@cache
def code_digest(definition: Callable[..., Any]) -> str:
    path = Path(inspect.getfile(sys.modules[definition.__module__])).resolve()
    folder = None if path.is_relative_to(PACKAGE) else path.parent
    pending = [(path, definition.__qualname__.partition(".")[0])]
    visited: set[tuple[Path, str]] = set()
    reached: dict[Path, set[_Statement]] = defaultdict(set)
    files: dict[Path, dict[str, list[_Statement]]] = {}
    while pending:
        path, name = item = pending.pop()
        if item in visited:
            continue
        visited.add(item)
        if path not in files:
            files[path] = _definitions(path)
            pending.append((path, ON_IMPORT))
        for statement in files[path].get(name, ()):
            reached[path].add(statement)
            pending += [(path, used) for used in statement.names]
            for node in statement.imports:
                pending += _imported(node, path, folder)
    # Order within a file counts only where a name is bound twice.
    return digest(
        sorted(
            [statement.text for statement in statements if statement in reached[path]]
            for path, definitions in files.items()
            for name, statements in definitions.items()
            if name != EVERYTHING and not reached[path].isdisjoint(statements)
        )
    )


def forget(path: Path) -> None:
    """For a module that is about to be loaded again."""
    _parsed.pop(path, None)


def _definitions(path: Path) -> dict[str, list[_Statement]]:
    """A module's top-level statements, by the name that each binds."""
    if path in _parsed:
        return _parsed[path]
    definitions: dict[str, list[_Statement]] = defaultdict(list)
    for node in _top_level(ast.parse(path.read_bytes())):
        inner = list(ast.walk(node))
        statement = _Statement(
            _dump(node),
            frozenset(part.id for part in inner if isinstance(part, ast.Name)),
            tuple(part for part in inner if isinstance(part, ast.Import | ast.ImportFrom)),
        )
        definitions[_bound_name(node)].append(statement)
        definitions[EVERYTHING].append(statement)
    _parsed[path] = definitions
    return definitions


def _top_level(module: ast.Module) -> Iterator[ast.stmt]:
    """Statements, with one import a name, and without docstrings or the `__main__` block."""
    for node in module.body:
        if isinstance(node, ast.Import):
            yield from (ast.Import([alias]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (ast.ImportFrom(node.module, [alias], node.level) for alias in node.names)
        elif isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            yield from node.orelse
        elif not _is_docstring(node):
            yield node


def _bound_name(node: ast.stmt) -> str:
    match node:
        case ast.FunctionDef(name=name, decorator_list=decorators) if not all(map(_only_wraps, decorators)):
            return ON_IMPORT  # its decorator may file it somewhere, so that nothing has to name it
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
        case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]) if alias.name != "*":
            return alias.asname or alias.name.partition(".")[0]
    return ON_IMPORT


def _only_wraps(decorator: ast.expr) -> bool:
    name = ast.unparse(decorator).partition("(")[0]
    return name in ("cache", "lru_cache", "contextmanager") or name.startswith(("torch.", "functools."))


def _imported(node: ast.Import | ast.ImportFrom, path: Path, folder: Path | None) -> list[tuple[Path, str]]:
    if isinstance(node, ast.Import):
        wanted = [(alias.name, EVERYTHING) for alias in node.names]
    else:
        module = node.module or ""
        wanted = [(module, alias.name) for alias in node.names]
        wanted += [(f"{module}.{alias.name}", EVERYTHING) for alias in node.names]
        folder = path.parents[node.level - 1] if node.level else folder
    found = []
    for module, name in wanted:
        root = PACKAGE.parent if module.partition(".")[0] == PACKAGE.name else folder
        if root is not None and not module.startswith(PLUMBING):
            stem = root.joinpath(*module.split("."))
            found += [(file, name) for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file()]
    return found


def _dump(node: Any) -> str:
    """As `ast.dump`, but without docstrings, and without the empty fields that Python versions add."""
    if isinstance(node, list):
        return f"[{','.join(_dump(item) for item in node if not _is_docstring(item))}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = [f"{name}={_dump(value)}" for name, value in ast.iter_fields(node) if value not in (None, [])]
    return f"{type(node).__name__}({','.join(fields)})"


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
