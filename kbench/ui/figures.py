"""The heatmap and the thread map as matplotlib figures, with no pyplot and so no global state."""

import io
import textwrap
from dataclasses import dataclass
from math import ceil, log2, sqrt
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import FuncNorm, ListedColormap, LogNorm, Normalize, to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray

from kbench.core.comparison import Status
from kbench.core.device import WARP_SIZE
from kbench.core.errors import Error
from kbench.core.summary import verdict
from kbench.ui.inspecting.arrays import ShownArray
from kbench.ui.inspecting.inspector import Inspector
from kbench.ui.inspecting.mapping import writer_columns
from kbench.ui.inspecting.palette import palettes
from kbench.ui.inspecting.patches import sample_region
from kbench.ui.inspecting.scales import field_of, scale_of
from kbench.ui.protocol.answers import ColourScale
from kbench.ui.protocol.requests import Region

SIZE = (8.0, 3.2)
CELLS = (64, 160)
MOST_TOLD_APART = 128
LABELS = {
    "ratio": "error / tolerance",
    "absolute": "absolute error",
    "relative": "relative error",
    "ulp": "error in ULP",
    "value": "value",
    "reference": "reference",
}
SPECIALS = {Status.NAN: "NaN", Status.INF: "Inf", Status.UNWRITTEN: "unwritten", Status.NOT_RUN: "not run"}
OUTLINE = "#2563c9"


@dataclass(frozen=True)
class _Plane:
    """The slice that holds the worst element, laid out as web/plane.js does by default."""

    array: ShownArray
    index: tuple[NDArray[np.intp], ...]
    region: Region
    size: tuple[int, int]

    @property
    def status(self) -> NDArray[np.uint8]:
        return self.array.status_at(self.index)

    def draw(self, colours: NDArray[Any], title: str) -> tuple[Figure, Axes]:
        region = self.region
        row, column, fold, step, count = region.row, region.column, region.fold, region.step, region.count
        y, x = np.divmod(self.index[column], fold) if row is None else (self.index[row], self.index[column])
        image = np.zeros((*count, 4))
        image[y // step[0], x // step[1]] = colours
        figure = Figure(figsize=SIZE, layout="constrained")
        axes = figure.add_subplot()
        extent = (-0.5, count[1] * step[1] - 0.5, count[0] * step[0] - 0.5, -0.5)
        axes.imshow(image, aspect="auto", interpolation="nearest", extent=extent)
        if self.array.is_sampled:
            ran = np.zeros(count, bool)
            ran[y // step[0], x // step[1]] = self.status != Status.NOT_RUN
            _outline(axes, ran, step)
        axes.set(xlim=(-0.5, self.size[1] - 0.5), ylim=(self.size[0] - 0.5, -0.5))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        if row is None:
            axes.yaxis.set_major_formatter(FuncFormatter(lambda tick, _: f"{tick * fold:,.0f}"))
        axes.spines[:].set_visible(False)
        where = ", ".join(":" if axis in (row, column) else str(at) for axis, at in enumerate(region.at))
        axes.set_title(
            f"{self.array.comparison.name}[{where}]: {title}", loc="left", size=10, parse_math=False
        )
        return figure, axes


def _outline(axes: Axes, ran: NDArray[np.bool_], step: tuple[int, int]) -> None:
    """Draw a border around the cells that ran, which may be few and pale."""
    y, x = np.nonzero(np.diff(ran, axis=0))
    axes.hlines((y + 1) * step[0] - 0.5, x * step[1] - 0.5, (x + 1) * step[1] - 0.5, OUTLINE, linewidth=0.7)
    y, x = np.nonzero(np.diff(ran, axis=1))
    axes.vlines((x + 1) * step[1] - 0.5, y * step[0] - 0.5, (y + 1) * step[0] - 0.5, OUTLINE, linewidth=0.7)


def _plane(inspector: Inspector, output: int) -> _Plane:
    if output not in range(len(inspector.run.outputs)) or not inspector.arrays[output].size:
        raise Error(f"This run has no output {output!r} with elements to draw. Outputs are numbered from 0.")
    array = inspector.arrays[output]
    long = [axis for axis, extent in enumerate(array.shape) if extent > 1] or [len(array.shape) - 1]
    row, length = (long[-2] if len(long) > 1 else None), array.shape[long[-1]]
    fold = length if length <= WARP_SIZE else max(WARP_SIZE, 2 ** ceil(log2(sqrt(2 * length))))
    size = (ceil(length / fold), fold) if row is None else (array.shape[row], length)
    step = ceil(size[0] / CELLS[0]), ceil(size[1] / CELLS[1])
    count = ceil(size[0] / step[0]), ceil(size[1] / step[1])
    region = Region(
        row=row,
        column=long[-1],
        at=array.comparison.worst or (0,) * len(array.shape),
        fold=fold,
        step=step,
        count=count,
    )
    return _Plane(array, sample_region(array, region).index, region, size)


def _colouring(scale: ColourScale) -> ScalarMappable:
    palette = palettes()["light"]
    if scale.field != "ratio":
        return ScalarMappable((LogNorm if scale.log else Normalize)(scale.low, scale.high), "viridis")
    knots, shares = np.log10([scale.low, 1.0000005, scale.high]), (0, 0.5, 1)
    there_and_back = (
        lambda ratio: np.interp(np.log10(np.maximum(ratio, scale.low)), knots, shares),
        lambda share: 10 ** np.interp(share, shares, knots),
    )
    return ScalarMappable(
        FuncNorm(there_and_back, scale.low, scale.high), ListedColormap(palette.within + palette.beyond)
    )


def heatmap(inspector: Inspector, output: int, field: str | None) -> Figure:
    plane = _plane(inspector, output)
    array = plane.array
    field = field or array.fields[0]
    scale = scale_of(array, field)
    colouring = _colouring(scale)
    values = (
        array.badness_at(plane.index) if field == "ratio" else field_of(array.comparison[plane.index], field)
    )
    colours = colouring.to_rgba(np.clip(np.nan_to_num(values), scale.low, scale.high))
    keys = []
    for state, word in SPECIALS.items():
        if (field != "reference" or state == Status.NOT_RUN) and (marked := plane.status == state).any():
            colours[marked] = colour = to_rgba(getattr(palettes()["light"], state.name.lower()))
            keys.append(_key(colour, word))
    figure, axes = plane.draw(colours, LABELS[field])
    bar = figure.colorbar(colouring, ax=axes, pad=0.015)
    if field == "ratio":
        bar.set_ticks([scale.low, 1, scale.high], labels=[f"{scale.low:g}", "tolerance", f"{scale.high:g}"])
    for limit in scale.tolerance or ():
        bar.ax.axhline(limit, color="black", linewidth=1)
    _legend(figure, keys)
    return figure


def thread_map(inspector: Inspector, output: int, by: str) -> Figure:
    plane = _plane(inspector, output)
    writers = writer_columns(inspector.writers(output).at(plane.index))
    groups = {**writers, "warp": writers["thread"] // WARP_SIZE, "lane": writers["thread"] % WARP_SIZE}
    if by not in (choices := ("block", "warp", "lane", "line")):
        raise Error(f"The thread map is coloured by one of {', '.join(choices)}, not by {by!r}.")
    palette, not_run = palettes()["light"], plane.status == Status.NOT_RUN
    written = (writers["block"] >= 0) & ~not_run
    present, ranks = np.unique(groups[by][written], return_inverse=True)
    colours = np.tile(to_rgba(palette.unwritten), (written.size, 1))
    if by == "lane":
        shades = ScalarMappable(Normalize(0, WARP_SIZE - 1), "viridis").to_rgba(present)
    elif present.size > MOST_TOLD_APART:
        shades = ScalarMappable(Normalize(present[0], present[-1]), "viridis").to_rgba(present)
    else:
        # As in web/views/threadmap.js, the sum of the digits keeps a grid's rows from lining up in bands.
        base = len(palette.groups)
        digits = [sum(map(int, np.base_repr(rank, base))) for rank in range(present.size)]
        shades = ListedColormap(palette.groups)(np.array(digits, int) % base)
    colours[written] = shades[ranks]
    colours[not_run] = to_rgba(palette.not_run)
    figure, _ = plane.draw(colours, f"the {by} that wrote each element")
    named = np.linspace(0, present.size - 1, 6).astype(int) if present.size > MOST_TOLD_APART else range(6)
    keys = [_key(shades[at], f"{by} {present[at]}") for at in named if at < present.size]
    if not (written | not_run).all():
        keys.append(_key(palette.unwritten, "unwritten"))
    if not_run.any():
        keys.append(_key(palette.not_run, "not run"))
    _legend(figure, keys)
    return figure


def _key(colour: Any, label: str) -> Patch:
    return Patch(facecolor=colour, edgecolor="#c5cad3", linewidth=0.5, label=label)


def _legend(figure: Figure, keys: list[Patch]) -> None:
    if keys:
        figure.legend(
            handles=keys, loc="outside lower left", ncols=min(len(keys), 4), frameon=False, fontsize=9
        )


def still(inspector: Inspector, *headings: str) -> bytes:
    """A PNG of the verdict and the heatmap, which a saved notebook shows when it has no kernel."""
    run, output = inspector.run, inspector.description.worst_output
    if output is not None and run.outputs[output].size > 0:
        figure = heatmap(inspector, output, None)
    else:
        figure = Figure(figsize=(SIZE[0], 1), layout="constrained")
    cause = textwrap.wrap(str(run.findings[0]), 105, max_lines=3) if run.findings else []
    above = [line for heading in headings for line in textwrap.wrap(heading, 105, max_lines=2)]
    figure.suptitle("\n".join([*above, verdict(run), *cause]), x=0.01, ha="left", size=10, parse_math=False)
    return png(figure)


def png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()
