"""A profile's data as matplotlib figures. Importing this loads matplotlib."""

from collections.abc import Callable

from ..text import Data
from .canvas import Plot
from .cycles import cycles_plot
from .memory import liveness_plot, memory_plot
from .roofline import roofline_plot
from .tile_map import tile_map_plot
from .timeline import timeline_plot

PLOTS: dict[str, Callable[[Data], Plot]] = {
    "memory": memory_plot,
    "liveness": liveness_plot,
    "cycles": cycles_plot,
    "timeline": timeline_plot,
    "tiles": tile_map_plot,
    "roofline": roofline_plot,
}
