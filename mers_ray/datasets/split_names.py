"""Which split the name of a folder or a file stands for, as in `seg_train`, `Testing` or `val2017`."""

import re

_ENDING = "(set|data|dataset|images|imgs)?"
PATTERNS = {
    "train": re.compile(f"(train|training|trn|trainval){_ENDING}"),
    "test": re.compile(f"(test|testing|tst){_ENDING}"),
    "validation": re.compile(f"(val|valid|validation|eval|evaluation|dev|holdout){_ENDING}"),
    "unlabelled": re.compile("pred|predict|prediction|predictions|unlabell?ed"),
}


def split_named(name: str) -> str | None:
    """None for a name such as `train_test`, which holds both."""
    found = [split for split, pattern in PATTERNS.items() if any(map(pattern.fullmatch, words(name)))]
    return found[0] if found and found[:2] != ["train", "test"] else None


def words(text: str) -> frozenset[str]:
    """`PublicTest`, `public_test` and `PUBLIC TEST 2` all have the words `public` and `test`."""
    return frozenset(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text))
