"""A plug-in data set of CIFAR-100's shape, for timings that need no download."""

import numpy as np

import mers_ray


@mers_ray.register("noise")
class Noise(mers_ray.Dataset):
    per_class: int = 500

    def load(self) -> mers_ray.Splits:
        rng = np.random.default_rng(0)
        colours = rng.integers(128, size=(100, 1, 1, 3), dtype=np.uint8)
        train, test = (np.repeat(np.arange(100), count) for count in (self.per_class, self.per_class // 5))
        train_images, test_images = (
            colours[labels] + rng.integers(128, size=(len(labels), 32, 32, 3), dtype=np.uint8)
            for labels in (train, test)
        )
        return mers_ray.Splits(train_images, train, test_images, test, list(map(str, range(100))))

    def files(self) -> list:
        return []
