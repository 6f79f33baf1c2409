import numpy as np
import pytest
import torch

from mers_ray import select
from mers_ray.selectors import teal
from mers_ray.selectors.rainbow import Rainbow, perturbations, spread
from tests.selectors.reference import clouds, unit


def plain_teal(points, budget, clusterings):
    chosen = []
    for size, labels in zip(teal.sizes(budget), clusterings, strict=True):
        clusters = [[i for i in range(len(points)) if labels[i] == label] for label in set(labels)]
        clusters.sort(key=lambda members: (sum(i in chosen for i in members), -len(members), members[0]))
        while len(chosen) < size:
            unfinished = [members for members in clusters if set(members) - set(chosen)]
            for members in [members for members in unfinished if len(members) > 5] or unfinished:
                k = min(20, len(members) // 2)
                spans = {
                    i: sum(sorted(np.linalg.norm(points[i] - points[j]) for j in members)[: k + 1]) for i in members
                }
                if len(chosen) < size:
                    chosen.append(min((i for i in members if i not in chosen), key=lambda i: round(spans[i], 6)))
    return chosen


def test_teal_sizes():
    assert teal.sizes(2) == [2]
    assert teal.sizes(20) == [3, 5, 7, 10, 14, 20]
    assert teal.sizes(22) == [3, 5, 7, 10, 14, 20, 22]


@pytest.mark.parametrize(
    ("count", "budget", "clusters"), [(60, 14, [3, 5, 7, 10, 2]), (16, 16, [3, 1, 1, 2, 2, 3]), (90, 4, [3, 4])]
)
def test_teal_against_plain_loops(count, budget, clusters, monkeypatch):
    points, asked, clusterings = clouds(count, count)["model"], [], []

    def recording(features, clusters, rng, k_means=teal.k_means):
        asked.append(clusters)
        clusterings.append(k_means(features, clusters, rng))
        return clusterings[-1]

    monkeypatch.setattr(teal, "k_means", recording)
    assert select(points, budget, "teal").tolist() == plain_teal(unit(points), budget, clusterings)
    assert asked == clusters


def test_teal_takes_the_centre_of_each_blob_and_passes_over_outliers():
    def blob(axis, count):
        spokes = 0.1 * np.eye(20)[3 : 3 + count]
        spokes[count // 2] = 0  # the hub
        return np.eye(20)[axis] + spokes

    ranking = select(np.vstack([blob(0, 9), blob(1, 15), blob(2, 1)]), 3, "teal").tolist()
    assert ranking[:2] == [9 + 7, 4]
    assert 24 not in ranking


def test_rainbow_takes_evenly_spaced_uncertainties_and_any_head_spans_them():
    scores = np.random.default_rng(0).permutation(42)
    ranking = select(np.ones((42, 1)), 8, "rainbow", scores=scores)
    assert scores[ranking].tolist() == [0, 20, 10, 30, 5, 25, 15, 35]
    for count in range(1, 60):
        assert sorted(spread(count)) == list(range(count))
        for head in range(1, count + 1):
            assert np.diff([*sorted(spread(count)[:head]), count]).max() <= 2 * count / head + 1


def test_rainbow_uncertainty_is_one_minus_the_top_vote():
    votes = iter(torch.tensor([[0] * 12, [0] * 6 + [1] * 3 + [2] * 3, [0, 1, 2] * 4]).T)
    images = torch.zeros(3, 8, 8, 3, dtype=torch.uint8)
    scores = Rainbow().score_images(images, lambda _: torch.eye(3)[next(votes)], np.random.default_rng(0))
    assert scores.tolist() == pytest.approx([0, 1 / 2, 2 / 3])


def test_rainbow_has_twelve_different_perturbations():
    images = torch.randint(1, 256, (4, 16, 12, 3), dtype=torch.uint8)
    copies = list(perturbations(images, np.random.default_rng(0)))
    assert len({copy.numpy().tobytes() for copy in [images, *copies]}) == 13
    assert {(copy.shape, copy.dtype) for copy in copies} == {(images.shape, torch.uint8)}
