"""One row of the accuracy matrix."""

import numpy as np
import torch

from mers_ray.data.scenario import Scenario
from mers_ray.training.fit import DivergedError
from mers_ray.training.inference import infer
from mers_ray.training.networks import Classifier


def accuracies(network: Classifier, scenario: Scenario, latest: int) -> list[float]:
    """Percent correct on the test images of each episode up to `latest`, with one head and no task label."""
    row = []
    for episode in range(latest + 1):
        classes = scenario.classes(episode)
        indices = np.concatenate([scenario.test[c] for c in classes])
        labels = np.repeat(classes, [len(scenario.test[c]) for c in classes])
        logits = infer(network, torch.from_numpy(scenario.test_split.images[indices]).to(network.seen.device))
        if not logits.isfinite().all():
            raise DivergedError("the classifier's outputs are not finite. Lower the learning rate.")
        row.append(100 * int((logits.argmax(dim=1).cpu().numpy() == labels).sum()) / len(labels))
    return row
