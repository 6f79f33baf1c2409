"""The docs' recipe for `mers_ray.select` in Avalanche, against Avalanche's random choice. Needs the `peers` extra."""

import re
from pathlib import Path
from typing import Any

import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.models import SimpleMLP
from avalanche.training import Naive
from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin
from avalanche.training.storage_policy import ClassBalancedBuffer
from sklearn.datasets import load_digits

from benchmarks.support import report

BUFFER_SIZE, SEEDS = 20, range(5)


def recipe() -> dict[str, Any]:
    page = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(# avalanche_recipe.py.*?)```", page, re.DOTALL)
    exec(code, names := {})
    return names


def final_accuracy(seed: int, uses_recipe: bool) -> float:
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    images, is_test = images.float() / 16, torch.arange(len(labels)) % 4 == 0
    splits = [torch.utils.data.TensorDataset(images[rows], labels[rows]) for rows in (~is_test, is_test)]
    for split in splits:
        split.targets = split.tensors[1].tolist()
    torch.manual_seed(seed)
    model = SimpleMLP(num_classes=10, input_size=64, hidden_size=128, drop_rate=0)
    replay = ReplayPlugin(BUFFER_SIZE, storage_policy=ClassBalancedBuffer(BUFFER_SIZE))
    if uses_recipe:
        replay = recipe()["replay_plugin"](model, BUFFER_SIZE, classes_in_first_episode=2)
    optimizer, quiet = torch.optim.SGD(model.parameters(), lr=0.1), EvaluationPlugin(loggers=[])
    strategy = Naive(
        model=model, optimizer=optimizer, train_mb_size=16, train_epochs=3, plugins=[replay], evaluator=quiet
    )
    for experience in nc_benchmark(*splits, 5, task_labels=False, shuffle=False).train_stream:
        strategy.train(experience)
    assert len(replay.storage_policy.buffer) == BUFFER_SIZE
    return round(100 * (model.eval()(images[is_test]).argmax(dim=1) == labels[is_test]).float().mean().item(), 2)


if __name__ == "__main__":
    torch.set_num_threads(1)
    report(
        random=[final_accuracy(seed, False) for seed in SEEDS], recipe=[final_accuracy(seed, True) for seed in SEEDS]
    )
