"""Loading the user's own Python files, in the driver, the trials and the shared actor alike."""

import importlib.util
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from mers_ray.common.errors import InputError, one_line
from mers_ray.common.registry import unregister
from mers_ray.store.code import forget
from mers_ray.store.files import digest

_modules: dict[str, Path] = {}
_search_paths: list[str] = []


def load_plugins(paths: Sequence[Path]) -> None:
    """Load these files afresh, in place of those loaded before."""
    _unload()
    for path in paths:
        if str(path.parent) not in sys.path:
            _search_paths.append(str(path.parent))
            sys.path.append(str(path.parent))  # so that it can import the files beside it
    importlib.invalidate_caches()
    for path in paths:
        before = set(sys.modules)
        try:
            if path not in _modules.values():  # or an earlier plug-in has imported it
                _execute(path)
        except (Exception, SystemExit) as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
            line = f", line {frames[-1].lineno}" if frames else ""
            raise InputError(f"{path}{line}: {one_line(error)}") from error
        finally:
            _remember(set(sys.modules) - before, path.parent)


def _execute(path: Path) -> None:
    # Under its own name if that is free, so that another plug-in's import finds it loaded.
    found = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    is_free = found is not None and found.origin == str(path) and path.stem not in sys.modules
    module = ModuleType(path.stem if is_free else f"plugin_{digest(str(path))}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    # From source: cached bytecode can miss a quick edit, and the code's hash would not.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))


def _remember(names: set[str], folder: Path) -> None:
    for name in names:
        file = Path(vars(sys.modules[name]).get("__file__") or "")
        if file.parent == folder or file.is_relative_to(folder / name.partition(".")[0]):
            _modules[name] = file


def _unload() -> None:
    for name, file in _modules.items():
        unregister(name)
        forget(file)
        sys.modules.pop(name, None)
    sys.path[:] = [entry for entry in sys.path if entry not in _search_paths]
    _modules.clear()
    _search_paths.clear()
