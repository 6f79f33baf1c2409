"""How the classes of a class stream are divided among its episodes."""


def episode_sizes(classes: int, episodes: int, first: int | None = None) -> list[int]:
    """Return the number of classes in each episode. Ten classes in four episodes give 3, 3, 2 and 2."""
    if first and episodes > 1:
        return [first, *episode_sizes(classes - first, episodes - 1)]
    each, remainder = divmod(classes, episodes)
    return [each + 1] * remainder + [each] * (episodes - remainder)
