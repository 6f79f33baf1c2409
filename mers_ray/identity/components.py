"""What stands in an id for a component's code, for a timm model, and for a plug-in's changes to the libraries."""

import hashlib
import sys
from functools import cache
from pathlib import Path

from mers_ray.common.registry import Component, built_ins, plugged_in
from mers_ray.identity.code import Reach, reach_of, read_all_sources
from mers_ray.identity.loading import loaded
from mers_ray.identity.origins import PACKAGE, is_library, package_versions
from mers_ray.identity.syntax import LIBRARY_PATCHES
from mers_ray.identity.versions import DECODING_VERSION, VERSIONS, declared
from mers_ray.store.files import digest

LOCAL_WEIGHTS = "local-dir:"


@cache
def code_of(cls: type[Component]) -> str:
    """The declared version of a built-in component, and a hash for the user's own."""
    if part := built_in_part(cls):
        return declared(DECODING_VERSION if cls.section == "data" else VERSIONS[part])
    reach = reach_of(cls.__module__, cls.__qualname__.partition(".")[0])
    return digest([reach.digest, _package_of(cls.__module__), _raised_versions(cls, reach)])


def mentions(cls: type[Component], word: str) -> bool:
    """Whether a plug-in's code has this name or attribute, or may have it from a built-in component or a package."""
    reach = reach_of(cls.__module__, cls.__qualname__.partition(".")[0])
    built_in_modules = {built_in.__module__ for built_in in built_ins(cls.section).values()}
    is_opaque = not reach.statements or reach.uses_packages or not built_in_modules.isdisjoint(reach.library_modules)
    return is_opaque or word in reach.words


def built_in_part(cls: type[Component]) -> str | None:
    """Its key among the versions, such as `method.er`."""
    return next((part for part, built_in in built_ins(cls.section).items() if built_in is cls), None)


@cache
def model_code(name: str) -> str | None:
    """A hash of the function that builds a model, if a plug-in has registered that with timm."""
    timm = sys.modules.get("timm")  # a plug-in that registers a model has imported it
    if timm is None or ":" in name or not timm.is_model(name):
        return None
    build = timm.models.model_entrypoint(name)
    if is_library(build.__module__):
        return None
    # timm reads `default_cfgs` from the function's module.
    reach = reach_of(build.__module__, build.__qualname__.partition(".")[0], "default_cfgs")
    return digest([reach.digest, _package_of(build.__module__)])


def local_weights(name: str) -> Path | None:
    """The folder or file that a timm model is loaded from, unless that is a hub."""
    if name.startswith(LOCAL_WEIGHTS):
        return Path(name.removeprefix(LOCAL_WEIGHTS))
    config = sys.modules["timm"].models.get_pretrained_cfg(name) if model_code(name) else None
    return Path(config.file) if config and config.file else None


@cache
def library_patches() -> str | None:
    """A hash of what the plug-ins assign to in our package or in torch. That can change a built-in part's numbers."""
    reach = Reach(((path, LIBRARY_PATCHES) for path in loaded().on_import), with_imported_effects=False)
    return reach.digest if reach.statements else None


def plugins_were_loaded() -> None:
    """Hash their code now: once it has run, it may have changed what an import finds."""
    for function in code_of, model_code, library_patches:
        function.cache_clear()
    read_all_sources()
    for cls in plugged_in():
        code_of(cls)


@cache
def source_digest() -> str:
    """Of our own source. A run records it as provenance, and no id depends on it."""
    files = sorted(PACKAGE.rglob("*.py"))
    return digest({str(file.relative_to(PACKAGE)): hashlib.sha256(file.read_bytes()).hexdigest() for file in files})


def _package_of(module: str) -> list[str]:
    file = getattr(sys.modules.get(module), "__file__", None)
    return [] if not file or Path(file).resolve() in loaded().sources else package_versions(module)


def _raised_versions(cls: type[Component], reach: Reach) -> dict[str, int]:
    """Of the built-in components that a plug-in builds on. Those at version 1 are left out: a new one changes no id."""
    raised = {}
    for part, version in VERSIONS.items():
        if version > 1 and part != "learner" and _builds_on(cls, reach, part):
            raised[part] = version
    return raised


def _builds_on(cls: type[Component], reach: Reach, part: str) -> bool:
    section = part.rpartition(".")[0]
    built_in = built_ins(section)[part]
    # SimCLR's golden run guards the seeds and the training that such embeddings are given.
    if part == "embeddings.simclr" and {"seed", "training"}.intersection(getattr(cls, "needs", ())):
        return True
    calls_select = section == "selector" and "select" in reach.words
    return issubclass(cls, built_in) or built_in.__module__ in reach.library_modules or calls_select
