"""The figure of training losses and learning rates."""

from collections.abc import Iterator

from matplotlib.ticker import MaxNLocator

from mers_ray.report.style import Plot, add_legend, panels
from mers_ray.report.view import View
from mers_ray.results.losses import CLASSIFIER, trainings

MOST_ARMS = 12


def over_epochs(view: View) -> Iterator[Plot]:
    """Draw one run of each arm. It need not have finished, since the losses of a failed run matter most."""
    store, planned = view.store, view.planned
    size, seed = planned.buffer_size.iloc[0], planned.seed.iloc[0]
    runs = planned[(planned.buffer_size == size) & (planned.seed == seed)].head(MOST_ARMS)
    records = view.records(runs)
    found = [(arm, training) for arm, record in records.items() for training in trainings(store, record)]
    if not (kinds := list(dict.fromkeys(training.of for _, training in found))):
        return
    figure, axes = panels(f"{view.title}, buffer {size}, seed {seed}", 2 * len(kinds), (4.0, 2.4), columns=2)
    for arm, training in found:
        losses, rates = axes[2 * kinds.index(training.of) :][:2]
        curve, style = training.curve, view.styles[arm]
        epochs = range(training.first_epoch, training.first_epoch + len(curve.losses))
        line = {"color": style["color"], "linewidth": 1, "marker": style["marker"] if len(curve.rates) < 4 else ""}
        if training.of != CLASSIFIER:  # all arms share this training, so it is grey
            line["color"] = "0.3"
        losses.plot(epochs, curve.losses, label=view.label(arm) if training.of == CLASSIFIER else None, **line)
        rates.plot(epochs, curve.rates[: len(epochs)], **line)
    for row, kind in enumerate(kinds):
        for panel, quantity in zip(axes[2 * row :], ("Loss", "Learning rate"), strict=False):
            panel.set(xlabel="Epoch", ylabel=f"{quantity} ({view.label(kind)})")
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
            panel.grid(alpha=0.25)
    add_legend(figure)
    yield Plot(
        "losses", "Each epoch's mean training loss and first learning rate, with a line for each episode.", figure
    )
