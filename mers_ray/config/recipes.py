"""`recipe: compact` stands for the settings that got the most from a buffer in bytes (docs/memory.md).

A recipe only gives defaults. A run's identity holds the settings themselves, and not the recipe's name.
"""

from typing import Any

from mers_ray.common.errors import SettingError, suggest
from mers_ray.methods.base import Method

RECIPE, COMPACT = "recipe", "compact"
COMPACT_QUALITY = 5


def recipe_name(typed: Any) -> str | None:
    name = str(typed).strip().lower()
    if name in ("none", "false"):
        return None
    if name != COMPACT:
        hint = "To try each, put it under `grid:`." if isinstance(typed, list) else suggest(name, [COMPACT, "none"])
        raise SettingError(RECIPE, f"there is no recipe {typed!r}. {hint}")
    return name


def compact_defaults(method: type[Method], codec: str | None) -> dict[str, Any]:
    """`codec` is the one that the sweep file names, if it does. The recipe's quality is meant for WebP alone."""
    defaults: dict[str, Any] = {"selector": "probcover"}
    if codec in (None, "webp"):
        # Where the new classes are replayed too, as in ER-ACE, artefacts do not give the old ones away.
        incoming = not method.admits_new_classes
        defaults |= {"codec": "webp", "codec.quality": COMPACT_QUALITY, "codec.incoming": incoming}
    return defaults
