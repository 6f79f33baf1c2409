"""How the classes of a class stream are dealt to its episodes."""


def episode_sizes(classes: int, episodes: int, first: int | None = None) -> list[int]:
    """The number of classes in each episode. Ten in four episodes give 3, 3, 2 and 2."""
    if first and episodes > 1:
        return [first, *episode_sizes(classes - first, episodes - 1)]
    each, remainder = divmod(classes, episodes)
    return [each + 1] * remainder + [each] * (episodes - remainder)
