"""Reading YAML 1.2, within limits, with errors that name the place."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, SequenceNode, YAMLError
from ruamel.yaml.error import MarkedYAMLError

from mers_ray.common.errors import InputError

MOST_BYTES = 100_000
MOST_VALUES = 200_000  # with aliases expanded


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            text = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    if len(text) > MOST_BYTES:
        raise InputError(f"{path}: a sweep file can have {MOST_BYTES:,} bytes at most. Is this the right file?")
    # Text copied from a web page has no-break spaces, which YAML would take for letters.
    return parse_yaml(text.replace("\N{NO-BREAK SPACE}".encode(), b" "), str(path))


def parse_yaml(text: bytes | str, source: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    try:
        node = yaml.compose(text)
        _check_size(node, source)
        return None if node is None else yaml.constructor.construct_document(node)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = " ".join(filter(None, [error.context, str(error.problem).partition(" with value")[0]]))
        hint = " Indent with spaces, not tabs." if "'\\t'" in problem else ""
        raise InputError(f"{source}{line}: {problem}.{hint}") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        problem = str(error).partition("\n")[0]
        raise InputError(f"{source}: not YAML in UTF-8 ({problem}).") from None


def _check_size(root: Any, source: str) -> None:
    pending, count = [root], 0
    while pending:
        node = pending.pop()
        children = node.value if isinstance(node, SequenceNode) else []
        if isinstance(node, MappingNode):
            children = [part for pair in node.value for part in pair]
        pending += children
        if (count := count + len(children)) > MOST_VALUES:
            raise InputError(f"{source}: its aliases expand to more than {MOST_VALUES:,} values.")
