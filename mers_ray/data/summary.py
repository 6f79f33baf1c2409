"""What was found in a data set and what a run uses of it, in sentences for the first lines of a plan."""

from mers_ray.common.wording import counted, first_few
from mers_ray.data.base import Dataset
from mers_ray.data.scenario import Scenario


def describe_data(dataset: Dataset, scenario: Scenario) -> list[str]:
    """Counts, where the split came from, what was skipped, and images in two splits. Nothing is decoded."""
    decoded = scenario.decoded
    split_origin = decoded.split_origin or f"The split is the one that '{dataset.name}' gives."
    skipped = dataset.describe_skipped()
    return [
        _found(scenario),
        split_origin,
        *_used(dataset, scenario),
        *_positions(dataset, scenario),
        *decoded.notes,
        *skipped,
        *_overlaps(dataset, scenario),
    ]


def _found(scenario: Scenario) -> str:
    decoded = scenario.decoded
    train = counted(len(decoded.train.labels), "training image")
    test = counted(len(decoded.test.labels), "test image")
    classes = counted(len(decoded.class_names), "class", "classes")
    height, width, _ = scenario.image_shape
    sentence = f"Found {train} and {test} in {classes}, read at {width}×{height} pixels."
    if len(decoded.validation.labels):
        validation = counted(len(decoded.validation.labels), "validation image")
        sentence += f" Also found {validation}, for fitted corrections only."
    return sentence


def _used(dataset: Dataset, scenario: Scenario) -> list[str]:
    decoded = scenario.decoded
    train_count, test_count = sum(map(len, scenario.train)), sum(map(len, scenario.test))
    train = counted(train_count, "training image")
    classes = counted(len(scenario.class_names), "class", "classes")
    if dataset.validation:
        held_out = counted(test_count, "held-out training image")
        return [f"A run uses {train} in {classes}, and is scored on {held_out} in place of the test set."]
    if train_count < len(decoded.train.labels) or test_count < len(decoded.test.labels):
        return [f"A run uses {train} and {counted(test_count, 'test image')} in {classes}."]
    return []


def _positions(dataset: Dataset, scenario: Scenario) -> list[str]:
    """Where classes have names such as `003`, it is easy to forget that a plain 3 is a position."""
    if not isinstance(dataset.class_order, tuple):
        return []
    names = scenario.decoded.class_names
    positions = [item for item in dataset.class_order if isinstance(item, int)]
    if not any(names[place].isdecimal() and int(names[place]) != place for place in positions):
        return []
    meanings = first_few([f"{place} is '{names[place]}'" for place in positions])
    return [f"The numbers in data.class_order are positions, counted from 0: {meanings}."]


def _overlaps(dataset: Dataset, scenario: Scenario) -> list[str]:
    scored = "held-out" if dataset.validation else "test"
    overlaps = [(scored, "training", scenario.test_overlap)]
    if scenario.has_validation:
        overlaps += [("validation", other, overlap) for other, overlap in scenario.validation_overlaps.items()]
    sentences = []
    for kind, other, overlap in overlaps:
        if overlap.shared:
            verb = "is" if overlap.shared == 1 else "are"
            total = counted(overlap.total, f"{kind} image")
            sentences.append(f"{overlap.shared:,} of the {total} {verb} also among the {other} images.")
    return sentences
