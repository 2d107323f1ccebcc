"""The report's charts, each as the text of an SVG file. Nothing computed here reaches a result."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from spectralmc.pricing.models.interface import Scale
from spectralmc.pricing.report.findings import FINE_SCORES, SCORES, Findings
from spectralmc.pricing.report.smiles import free_axes
from spectralmc.pricing.settings.box import axes
from spectralmc.pricing.settings.run import model_of

BLUE, ORANGE, GREY = "#2563a8", "#d9730d", "#6b7280"
BY_EXPIRY = ("#d9730d", "#2a9d6f", "#2563a8", "#7b3f9e")
SCORE_LABEL = "log(strike / forward), in deviations"
LOSS_BINS = 300
WIDTH = 9.6

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "spectralmc",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaed",
    "legend.frameon": False,
    "figure.constrained_layout.wspace": 0.06,
    "figure.constrained_layout.hspace": 0.08,
}


def svg(chart: Callable[[Figure, Findings], None], findings: Findings) -> str:
    """The user's own matplotlib settings play no part."""
    with matplotlib.style.context(_STYLE, after_reset=True):
        figure, text = Figure((WIDTH, 3.4), layout="constrained"), io.StringIO()
        chart(figure, findings)
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def losses(figure: Figure, findings: Findings) -> None:
    history, plot = findings.pricer.losses, figure.subplots()
    plot.set(xlabel="step", ylabel="loss")
    if len(history):
        edges = np.unique(np.geomspace(1, len(history) + 1, LOSS_BINS).round().astype(int))
        bins = np.split(np.arange(len(history)), edges[1:-1] - 1)
        steps, parts = [each.mean() + 1 for each in bins], [history[each] for each in bins]
        lowest, highest = [each.min() for each in parts], [each.max() for each in parts]
        plot.fill_between(steps, lowest, highest, color=BLUE, alpha=0.18, linewidth=0)
        plot.plot(steps, [each.mean() for each in parts], color=BLUE)
        _logarithmic(plot, "x")
        _logarithmic(plot, "y")


def errors_by_axis(figure: Figure, findings: Findings) -> None:
    settings = findings.pricer.settings
    shown = [axis for axis in axes(model_of(settings)) if axis.name in free_axes(settings)]
    across = 4 if len(shown) > 5 else min(3, len(shown) + 1)
    down = -(-(len(shown) + 1) // across)
    figure.set_size_inches(WIDTH, 0.4 + 2.2 * down)
    plots = list(figure.subplots(down, across, sharey=True, squeeze=False).flat)
    groups = (findings.inside, BLUE, "inside the box"), (findings.corners, ORANGE, "corners")
    area = 9 if len(findings.inside.errors) > 100 else 22
    for group, colour, label in groups:
        largest = abs(group.errors).max(1)
        for plot, axis in zip(plots, shown, strict=False):
            plot.scatter(
                group.columns[axis.name][:, 0], largest, area, colour, alpha=0.6, linewidths=0
            )
        plots[len(shown)].plot(
            SCORES,
            np.sqrt(np.square(group.errors).mean(0)),
            "o-",
            color=colour,
            markersize=4,
            label=label,
        )
    for plot, axis in zip(plots, shown, strict=False):
        plot.set_xlabel(axis.name)
        if axis.scale is Scale.LOG:
            _logarithmic(plot, "x")
    plots[len(shown)].set_xlabel("strike, in deviations")
    for plot in plots[len(shown) + 1 :]:
        plot.remove()
    _logarithmic(plots[0], "y")
    figure.supylabel("error, basis points of spot", fontsize=10)
    figure.legend(loc="outside upper right", ncols=2)


def smiles(figure: Figure, findings: Findings) -> None:
    left, right = figure.subplots(1, 2)
    curves, centre = findings.curves, findings.centre.columns
    within = (SCORES[0] - 0.25 <= FINE_SCORES) & (SCORES[-1] + 0.25 >= FINE_SCORES)
    for row, (label, colour) in enumerate(_expiries(findings)):
        left.plot(
            FINE_SCORES[within], curves["implied_vol"][row, within], color=colour, label=label
        )
        left.plot(SCORES, centre["reference_vol"][row], "o", color=colour, markersize=4)
        gaps = 1e4 * (centre["implied_vol"][row] - centre["reference_vol"][row])
        right.plot(SCORES, gaps, "o-", color=colour, markersize=4, linewidth=1)
    left.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.4g}%"))
    left.set(xlabel=SCORE_LABEL, ylabel="implied volatility")
    right.set(xlabel=SCORE_LABEL, ylabel="network less reference, basis points")
    right.axhline(0, color=GREY, linewidth=0.8)
    figure.legend(loc="outside upper right", ncols=4)


def densities(figure: Figure, findings: Findings) -> None:
    left, right = figure.subplots(1, 2)
    curves, normal = findings.curves, np.exp(-0.5 * FINE_SCORES**2) / np.sqrt(2 * np.pi)
    standardised = curves["density"] * curves["strike"] * curves["deviation"]
    for plot in left, right:
        for row, (label, colour) in enumerate(_expiries(findings)):
            plot.plot(FINE_SCORES, standardised[row], color=colour, label=label)
        plot.plot(FINE_SCORES, normal, "--", color=GREY, linewidth=1, label="standard normal")
        plot.set(xlabel="log(level / forward), in deviations", ylabel="density")
    _logarithmic(right, "y")
    right.set(ylim=(1e-5, 2), ylabel="density, on a log scale")
    figure.legend(*left.get_legend_handles_labels(), loc="outside upper right", ncols=5)


def _expiries(findings: Findings) -> Sequence[tuple[str, str]]:
    labels = (f"expiry {expiry:.3g}" for expiry in findings.curves["expiry"][:, 0])
    return list(zip(labels, BY_EXPIRY, strict=False))


def _logarithmic(plot: Axes, which: str) -> None:
    plot.set(**{f"{which}scale": "log"})
    axis = plot.xaxis if which == "x" else plot.yaxis
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 30 * low else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
