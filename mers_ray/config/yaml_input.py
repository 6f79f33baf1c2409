"""Reading YAML 1.2, within limits, with errors that name the place."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode, YAMLError
from ruamel.yaml.error import MarkedYAMLError

from mers_ray.common.errors import InputError

MOST_BYTES = 100_000
MOST_VALUES = 200_000  # with aliases expanded
TEXT_TAG = "tag:yaml.org,2002:str"
PLAIN_NUMBER = re.compile(r"0|-?[1-9][0-9]*")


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
    """`source` is the file's name, or `--set KEY` if the text is the value of that key."""
    yaml = YAML(typ="safe", pure=True)
    try:
        node = yaml.compose(text)
        _check_size(node, source)
        keys = source.removeprefix("--set ").split(".") if source.startswith("--set ") else []
        _keep_class_names(node, keys, is_in_list=False)
        return None if node is None else yaml.constructor.construct_document(node)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = " ".join(filter(None, [error.context, str(error.problem).partition(" with value")[0]]))
        hint = " Indent with spaces, not tabs." if "'\\t'" in problem else ""
        if "alias" in problem:
            hint = " Put a value that begins with * in quotes."
        raise InputError(f"{source}{line}: {problem}.{hint}") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        problem = str(error).partition("\n")[0]
        raise InputError(f"{source}: not YAML in UTF-8 ({problem}).") from None


def _keep_class_names(node: Any, keys: list[str], is_in_list: bool) -> None:
    """Keep class names as text: YAML reads `003` as 3, which `data.class_order` would take for a position.

    `keys` are those that lead to the node.
    """
    if isinstance(node, MappingNode):
        for key, value in node.value:
            _keep_class_names(value, [*keys, *str(key.value).split(".")], is_in_list)
    elif isinstance(node, SequenceNode):
        # The outer list of a grid's axis or of a search's choices holds whole orders, such as the seeds of shuffles.
        is_axis = not is_in_list and keys[:1] in (["grid"], ["search"])
        if "class_order" in keys and not is_axis:
            _read_as_typed([item for item in node.value if isinstance(item, ScalarNode)])
        for item in node.value:
            _keep_class_names(item, keys, is_in_list=True)


def _read_as_typed(items: list[ScalarNode]) -> None:
    """One item such as `003`, `1.0` or `0x1` makes the whole list one of names, so `[099, 100]` is two names."""
    not_text = [item for item in items if item.tag != TEXT_TAG]
    if not all(PLAIN_NUMBER.fullmatch(item.value) for item in not_text):
        for item in not_text:
            item.tag = TEXT_TAG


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
