"""Components that the golden runs put around the one that they test, so that a failure has one cause."""

import numpy as np
import torch
from torch.nn.functional import cross_entropy

import mers_ray


@mers_ray.register("blobs")
class Blobs(mers_ray.Dataset):
    """Six classes of colour images. Each class is a coarse pattern of its own under noise."""

    side: int = 16

    def load(self):
        rng = np.random.default_rng(0)
        labels = np.arange(6 * 20) % 6
        patterns = rng.integers(60, 196, (6, 4, 4, 3)).repeat(self.side // 4, axis=1).repeat(self.side // 4, axis=2)
        images = (patterns[labels] + rng.integers(-60, 60, (len(labels), self.side, self.side, 3))).astype(np.uint8)
        times = np.arange(72) // 5 + 6 * labels[:72]
        return mers_ray.Splits(images[:72], labels[:72], images[72:], labels[72:], list("abcdef"), times)


@mers_ray.register("smooth_model")
class SmoothModel(mers_ray.Model):
    """Without a ReLU, which rounding could switch."""

    def build(self, image_shape):
        nn = torch.nn
        return nn.Sequential(nn.Conv2d(3, 8, 4, stride=4), nn.BatchNorm2d(8), nn.Tanh(), nn.Flatten())


@mers_ray.register("plain_method")
class PlainMethod(mers_ray.Method):
    def loss(self, step):
        (replay,) = step.replay
        new, old = step.logits(step.incoming, replay)
        return cross_entropy(new, step.incoming.labels) + cross_entropy(old, replay.labels)


@mers_ray.register("admitting_method")
class AdmittingMethod(PlainMethod):
    admits_new_classes = True


@mers_ray.register("remembering_method")
class RememberingMethod(PlainMethod):
    stores_logits = True

    def loss(self, step):
        (replay,) = step.replay
        stored = replay.stored_logits.softmax(dim=1)
        return super().loss(step) + cross_entropy(step.network(replay.images), stored)


@mers_ray.register("plain_selector")
class PlainSelector(mers_ray.Selector):
    """It is given the embeddings, but its choice does not turn on their last digits."""

    def rank(self, candidates, budget):
        return candidates.rng.permutation(candidates.size)[:budget]


@mers_ray.register("plain_embedding")
class PlainEmbedding(mers_ray.Embedding):
    def embed(self, images, context):
        return images.flatten(1).to(torch.float32)


@mers_ray.register("plain_sampler")
class PlainSampler(mers_ray.Sampler):
    def draw(self, pool, count, rng):
        return rng.integers(len(pool), size=count)


@mers_ray.register("plain_distillation")
class PlainDistillation(mers_ray.TeacherLoss):
    def gaps(self, student, teacher, old):
        return (student - teacher).abs().sum(dim=1)
