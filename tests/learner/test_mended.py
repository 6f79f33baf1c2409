"""Faults that gave wrong numbers without a word."""

import pytest
import torch
from torch import nn

from mers_ray import InputError
from mers_ray.training.flops import image_cost, training_cost
from mers_ray.training.models import TimmModel
from mers_ray.training.networks import Backbone
from tests.support import finish, job_of


def test_where_classes_recur_an_exemplar_keeps_the_logits_that_it_entered_with(tmp_path):
    def stored(run):
        buffer = run.filler.buffer
        return dict(zip(buffer.indices(job.scenario.train).tolist(), torch.cat(buffer.logits), strict=True))

    job = job_of(tmp_path, {"method": "derpp", "selector": "random", "buffer_size": 24, "data": {"stream": "data"}})
    before, after = (stored(finish(job, tmp_path, episodes=1)) for _ in range(2))
    stayed = before.keys() & after.keys()
    assert 0 < len(stayed) < len(after)
    assert all(torch.equal(before[image], after[image]) for image in stayed)


@pytest.mark.parametrize("groups", [1, 2, 8])
@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
def test_each_gradient_of_a_convolution_costs_one_forward_pass(kind, groups):
    layer, images = kind(8, 16, 3, stride=2, padding=1, groups=groups), torch.ones(5, 8, 6, 6, requires_grad=True)
    cost = training_cost(lambda: layer(images).sum())
    places = 3 * 3 if kind is nn.Conv2d else 6 * 6
    assert cost.forward == 2 * 5 * places * 16 * (8 // groups) * 3 * 3
    assert cost.backward == 2 * cost.forward


def test_a_mobilenets_backward_pass_costs_two_forward_passes_at_most():
    network = Backbone(TimmModel(name="mobilenetv2_050"), (32, 32, 3))
    cost = image_cost(network, torch.zeros(1, 32, 32, 3, dtype=torch.uint8))
    assert 1.9 < cost.backward / cost.forward <= 2


@pytest.mark.parametrize(
    ("base", "key"),
    [
        (lambda side: {"model": "vit_tiny_patch16_224", "data": {"image_size": side}}, "data.image_size"),
        (
            lambda side: {"embeddings": [{"name": "timm:vit_tiny_patch16_224", "image_size": side}]},
            "embeddings.timm:vit_tiny_patch16_224.image_size",
        ),
    ],
)
def test_patches_that_would_miss_part_of_the_image_are_refused(base, key, tmp_path):
    with pytest.raises(
        InputError, match=f"never see the last 12 of 28 rows .* Set {key} to a multiple of 16, such as 32"
    ):
        job_of(tmp_path, base(28))
    assert job_of(tmp_path, base(32)).run_id


def test_dinov2_is_refused_a_size_that_its_patches_do_not_cover(tmp_path):
    with pytest.raises(InputError, match="multiple of 14, such as 42"):
        job_of(tmp_path, {"embeddings": [{"name": "dinov2", "image_size": 32}]})
