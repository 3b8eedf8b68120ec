"""The colours of the maps, for the browser and for matplotlib alike. All ramps are colour-blind safe."""

from functools import cache

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from kbench.ui.protocol.state import Palette

STEPS = 64
# Neighbours differ in lightness as well as hue. None is red or grey, which mean wrong and unwritten.
GROUPS = ("#7fa6dc", "#c9def3", "#74bfb2", "#cdeadb", "#a59bd8", "#e0dbf4", "#cdb87a", "#f0e7c4")
DARK_GROUPS = ("#5b82bd", "#2c405f", "#4a978b", "#264b46", "#8176bb", "#3e3860", "#a08d55", "#4e462c")


def _ramp(name: str, start: float, stop: float, brightness: float = 1.0) -> list[str]:
    return [to_hex(colour[:3] * brightness) for colour in colormaps[name](np.linspace(start, stop, STEPS))]


@cache
def palettes() -> dict[str, Palette]:
    """The palette of each theme."""
    values, nan = _ramp("viridis", 0, 1), "#b9539f"
    return {
        "light": Palette(
            values=values,
            within=_ramp("Blues", 0.1, 0.5),
            beyond=_ramp("OrRd", 0.48, 0.95),
            groups=list(GROUPS),
            nan=nan,
            inf="#1c2230",
            unwritten="#858d99",
            not_run="#f2f0eb",
        ),
        "dark": Palette(
            values=values,
            within=_ramp("Blues", 0.95, 0.6, brightness=0.68),
            beyond=_ramp("OrRd", 0.75, 0.25),
            groups=list(DARK_GROUPS),
            nan=nan,
            inf="#f4f6fa",
            unwritten="#7b8390",
            not_run="#272624",
        ),
    }
