"""Curves for a paper or a notebook, drawn by matplotlib."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxreflect.errors import UserError, unknown
from jaxreflect.lab.estimates import mean_curve
from jaxreflect.lab.loading import Folder, load_arms, with_origins
from jaxreflect.lab.readings import choose_metric, is_share
from jaxreflect.lab.records import AXES

AXIS_NAMES = {
    "step": "Steps",
    "tokens": "Sampled tokens",
    "problems": "Problems seen",
    "seconds": "Seconds of training",
}
# Paul Tol's muted scheme and two more, which colour-blind readers can tell apart.
COLOURS = ("#332288", "#cc6677", "#117733", "#e69f00", "#56b4e9", "#882255", "#44aa99", "#999933", "#aa4499", "#777777")


def figure(
    *folders: Folder,
    metric: str | None = None,
    axes: Sequence[str] = ("step", "tokens", "seconds"),
    arms: Sequence[str] = (),
) -> Any:
    """A matplotlib Figure of each arm's mean, its seeds and their 95% interval, with a panel for each of `axes`.

    `axes` may also hold `problems`, and `arms` picks some by name. `folders` and `metric` are as for `compare`.
    """
    try:
        from matplotlib.figure import Figure
        from matplotlib.ticker import EngFormatter
    except ImportError:
        raise UserError("A figure needs matplotlib. Run: pip install matplotlib") from None
    loaded = {arm.name: arm for arm in load_arms(with_origins(folders))}
    for kind, given, known in (("arm", arms, loaded), ("axis", axes, AXES)):
        for name in (word for word in given if word not in known):
            raise unknown(kind, name, known)
    chosen = [loaded[name] for name in arms or loaded]
    metric = choose_metric(chosen, metric)
    scale = 100 if is_share(metric) else 1
    drawn = Figure(figsize=(3.6 * len(axes) + 2.6, 3.6), dpi=130, layout="constrained")
    panels = drawn.subplots(1, len(axes), sharey=True, squeeze=False)[0]
    bands, seeds = list[Any](), list[Any]()
    for panel, axis in zip(panels, axes, strict=True):
        means = []
        for index, arm in enumerate(chosen):
            curve = {key: np.array(column, float) for key, column in mean_curve(arm.records, metric).items()}
            colour, dashes = COLOURS[index % len(COLOURS)], ("-", "--", ":")[index // len(COLOURS) % 3]
            low, high = (scale * (curve["mean"] + side * curve["margin"]) for side in (-1, 1))
            means += panel.plot(curve[axis], scale * curve["mean"], dashes, color=colour, linewidth=1.6)
            bands.append((panel, curve[axis], low, high, colour))
            seeds += [(panel, curve[axis], scale * curve[key], colour) for key in curve if key.startswith("seed")]
        panel.set_xlabel(AXIS_NAMES[axis])
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    for panel, places, values, colour in seeds:
        panel.plot(places, values, color=colour, linewidth=0.5, alpha=0.4)
    # What was measured sets the axis. The interval of a few seeds may lie far outside what the metric can be.
    panels[0].set_ylim(np.clip(panels[0].get_ylim(), -1, 101) if scale == 100 else panels[0].get_ylim())
    for panel, places, low, high, colour in bands:
        panel.fill_between(places, low, high, color=colour, alpha=0.13, linewidth=0)
    panels[0].set_ylabel(metric + " (%)" * (scale == 100), parse_math=False)
    legend = drawn.legend(means, [arm.name for arm in chosen], loc="outside right center", frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return drawn
