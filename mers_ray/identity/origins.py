"""Telling whether a Python file belongs to the user, to an installed package, or to a library that we build on."""

import json
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# These never count in an id, however they are installed, so that upgrading torch does not rerun a whole study.
LIBRARIES = frozenset(
    {"mers_ray", "filelock", "huggingface_hub", "jinja2", "joblib", "matplotlib", "mlflow", "numpy", "optuna"}
    | {"pandas", "PIL", "pydantic", "ray", "rich", "ruamel", "safetensors", "scipy", "sklearn", "timm", "torch"}
    | {"torchvision", "tqdm", "typing_extensions"}
)
SITE_FOLDERS = frozenset({"site-packages", "dist-packages"})


def is_library(module: str) -> bool:
    return module.partition(".")[0] in LIBRARIES


def is_users_file(path: Path) -> bool:
    """Whether a file is outside Python and the installed packages, or in a package installed from a local path."""
    if str(path).startswith(_library_folders()):
        return False
    if not SITE_FOLDERS.isdisjoint(path.parts):
        return path in _locally_installed_files()
    return not is_standard(path)


def is_standard(path: Path) -> bool:
    """Whether it belongs to Python itself."""
    return path.is_relative_to(_standard_folder()) and SITE_FOLDERS.isdisjoint(path.parts)


def package_versions(module: str) -> list[str]:
    """Return the versions of the installed packages that provide a module, with the commit for one from git."""
    found = []
    for name in sorted(set(_packages_by_module().get(module.partition(".")[0], []))):
        package = metadata.distribution(name)
        found.append(f"{name} {package.version} {_source_of(package).get('vcs_info', {}).get('commit_id', '')}")
    return found


def module_file(name: str, more_folders: Sequence[Path] = ()) -> Path | None:
    """The file that `import name` has loaded or would load. Nothing is run to find it."""
    if loaded := getattr(sys.modules.get(name), "__file__", None):
        return Path(loaded).resolve()
    spec = _find_spec(name, None)
    if spec is None and more_folders:
        spec = _find_spec(name, [str(folder) for folder in more_folders])
    return Path(spec.origin).resolve() if spec and spec.has_location and spec.origin else None


def forget_installs() -> None:
    _locally_installed_files.cache_clear()
    _packages_by_module.cache_clear()


def _find_spec(name: str, folders: list[str] | None) -> ModuleSpec | None:
    parent, _, child = name.rpartition(".")
    if parent:
        package = _find_spec(parent, folders)
        folders = list(package.submodule_search_locations or []) if package else []
        if not folders:
            return None
    if folders:
        return PathFinder.find_spec(child, folders)  # by its last name, so that its package need not be imported
    return next((spec for finder in sys.meta_path if (spec := finder.find_spec(name, None))), None)


@cache
def _standard_folder() -> Path:
    return Path(sysconfig.get_path("stdlib")).resolve()


@cache
def _library_folders() -> tuple[str, ...]:
    files = [module_file(name) for name in LIBRARIES]
    return tuple(f"{file.parent}/" for file in files if file and file.name == "__init__.py")


@cache
def _locally_installed_files() -> set[Path]:
    files = set()
    for package in metadata.distributions():
        # conda builds each package from a local folder, so all of its packages have such an address.
        if _source_of(package).get("url", "").startswith("file:") and "conda" not in _installer_of(package):
            files |= {Path(str(file.locate())).resolve() for file in package.files or []}
    return files


@cache
def _packages_by_module() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()


def _source_of(package: metadata.Distribution) -> dict:
    """Return where pip installed a package from (PEP 610). It is empty for a package from an index."""
    return json.loads(package.read_text("direct_url.json") or "{}")


def _installer_of(package: metadata.Distribution) -> str:
    return package.read_text("INSTALLER") or ""
