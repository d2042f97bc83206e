"""A profile's data as matplotlib figures. Importing this loads matplotlib."""

from collections.abc import Callable

from ..text import Data
from .canvas import Plot
from .cycles import cycles_plot
from .memory import chips_plot, liveness_plot, memory_plot
from .pipeline import pipeline_plot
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
    "chips": chips_plot,
    "pipeline": pipeline_plot,
}
SYSTEM_PLOTS = ("chips", "pipeline")  # a report of one plain chip leaves them out
