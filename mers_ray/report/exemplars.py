"""Figures of what was selected after the first episode, where all arms at a seed have the same network."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from mers_ray.common.wording import shortened
from mers_ray.report.style import Plot, is_leftmost, panels, wrapped
from mers_ray.report.view import View
from mers_ray.results.names import NO_SELECTOR
from mers_ray.store.pictures import SHEET_EXEMPLARS, SHEET_TILE
from mers_ray.store.records import RunRecord

MOST_ARMS = 10
LONGEST_CLASS_NAME = 20
MOST_CLASSES_IN_VIEW = 3


def exemplar_images(view: View) -> Iterator[Plot]:
    title, records = _examples(view)
    sheets = {arm: view.store.sheet(record.run_id) for arm, record in records.items()}
    images = {arm: np.asarray(Image.open(path)) for arm, path in sheets.items() if path.exists()}
    if not images:
        return
    height, width, _ = max((image.shape for image in images.values()), key=lambda shape: shape[1])
    across = max(1.7, 0.3 * width / SHEET_TILE)
    figure, axes = panels(title, len(images), (across + 0.5, min(5.0, across * height / width) + 0.8), columns=4)
    for panel, (arm, image) in zip(axes, images.items(), strict=True):
        panel.imshow(image, interpolation="nearest")
        names = _first_classes(records[arm])[: len(image) // SHEET_TILE] if is_leftmost(panel) else []
        panel.set_yticks(
            (np.arange(len(names)) + 0.5) * SHEET_TILE, [shortened(name, LONGEST_CLASS_NAME) for name in names]
        )
        panel.set(title=wrapped(view.label(arm)), xticks=[], xlim=(-0.5, width - 0.5))
        for line, extent in (panel.axhline, image.shape[0]), (panel.axvline, image.shape[1]):
            for edge in range(SHEET_TILE, extent, SHEET_TILE):
                line(edge - 0.5, color="white", linewidth=1)
        panel.spines[:].set_visible(False)
        panel.tick_params(length=0)
    caption = f"The first episode's exemplars as they are stored: up to {SHEET_EXEMPLARS} of each class, best first."
    yield Plot("exemplars", caption, figure)


def exemplar_places(view: View) -> Iterator[Plot]:
    title, records = _examples(view)
    spaces: dict[str, np.ndarray] = {}
    for record in records.values():
        spaces = view.store.projections(record.run_id, 0) | spaces
    for name, points in spaces.items():
        figure, axes = panels(f"{title}: the {name} embedding", len(records), (2.1, 2.5), columns=5)
        for panel, (arm, record) in zip(axes, records.items(), strict=True):
            episode = record.episodes[0]
            by_class = np.split(points.astype(float), np.cumsum(episode.class_sizes)[:-1])[:MOST_CLASSES_IN_VIEW]
            for members, ranking, marker, shade in zip(
                by_class, episode.exemplars, "o^s", ("0.7", "0.5", "0.3"), strict=False
            ):
                panel.scatter(
                    members[:, 0],
                    members[:, 1],
                    s=np.clip(2500 / len(members) ** 1.2, 5, 16),
                    marker=marker,
                    color=shade,
                    alpha=0.6,
                    linewidths=0,
                    rasterized=True,
                )
                colour = view.styles[arm]["color"]
                panel.scatter(
                    members[ranking, 0],
                    members[ranking, 1],
                    s=48,
                    marker=marker,
                    color=colour,
                    edgecolors="white",
                    linewidths=0.6,
                    zorder=3,
                )
            panel.set(title=wrapped(view.label(arm)), xticks=[], yticks=[])
        caption = (
            f"Each arm's exemplars (large) among the images (grey) of the first {len(by_class)} classes, with a "
            f"shape for each class. The axes are the first two principal components of {name}, "
            "whether or not the arm uses it."
        )
        yield Plot(f"places {name}", caption, figure)


def _first_classes(record: RunRecord) -> list[str]:
    return record.classes[record.settings.get("data.pretrain_classes", 0) :]


def _examples(view: View) -> tuple[str, dict[str, RunRecord]]:
    """Pick one run of each arm, at the smallest buffer and at the seed that most arms have."""
    seed = view.smallest.seed.mode()[0]
    runs = view.smallest[(view.smallest.seed == seed) & (view.smallest.selector != NO_SELECTOR)].head(MOST_ARMS)
    return f"{view.title}, buffer {view.smallest.buffer_size.iloc[0]}, seed {seed}", view.records(runs)
