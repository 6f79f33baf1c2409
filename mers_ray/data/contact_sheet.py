"""A picture of some decoded images of each class, so that a user can see what a run would train on."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from mers_ray.common.pictures import as_picture
from mers_ray.common.wording import shortened
from mers_ray.data.scenario import Scenario

TILE, GAP, CAPTION = 64, 4, 20  # pixels
TRAIN_TILES, TEST_TILES = 6, 2
MOST_CLASSES = 200
MOST_LETTERS = 48
CELL_WIDTH, CELL_HEIGHT = (TRAIN_TILES + TEST_TILES) * (TILE + GAP) + 8 * GAP, CAPTION + TILE + 2 * GAP


def contact_sheet(scenario: Scenario) -> Image.Image:
    """Draw the classes down each column, in their order of arrival. A gap separates training and test images."""
    names = scenario.class_names[:MOST_CLASSES]
    columns = math.ceil(math.sqrt(len(names) * CELL_HEIGHT / CELL_WIDTH))
    rows = math.ceil(len(names) / columns)
    sheet = Image.new("RGB", (columns * CELL_WIDTH, rows * CELL_HEIGHT), "white")
    pen, font = ImageDraw.Draw(sheet), _font()
    episodes = scenario.class_arrivals(scenario.episodes - 1)
    for label, name in enumerate(names):
        left, top = label // rows * CELL_WIDTH + GAP, label % rows * CELL_HEIGHT
        when = f"episode {episodes[label] + 1}" if episodes[label] >= 0 else "pretraining"
        shown = shortened(name, MOST_LETTERS)
        pen.text((left, top + 2), f"{shown} ({when})", "black", font)
        train = scenario.train_split.images[_spread(scenario.train[label], TRAIN_TILES)]
        test = scenario.test_split.images[_spread(scenario.test[label], TEST_TILES)]
        for start, images in (left, train), (left + TRAIN_TILES * (TILE + GAP) + 3 * GAP, test):
            for place, pixels in enumerate(images):
                image = as_picture(pixels)
                method = Image.Resampling.NEAREST if max(image.size) <= TILE else Image.Resampling.LANCZOS
                sheet.paste(
                    ImageOps.contain(image, (TILE, TILE), method), (start + place * (TILE + GAP), top + CAPTION)
                )
    return sheet


def _spread(indices: np.ndarray, count: int) -> np.ndarray:
    """Pick evenly from the first index to the last, since a class's first files may all be of one kind."""
    return indices[np.linspace(0, len(indices) - 1, min(count, len(indices)), dtype=np.int64)]


def _font() -> ImageFont.FreeTypeFont:
    """Load matplotlib's font, since Pillow's own covers little more than ASCII."""
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 13)
