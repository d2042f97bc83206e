"""The graph passes, in the order in which they run."""

from collections.abc import Callable
from functools import partial

from ..ir.graph import Graph, everywhere
from ..settings import Settings
from ..translate import translate
from .attention import cut_attention
from .batch_norm import fold_batch_norm
from .complex import split_complex
from .constants import fold_constants
from .convolutions import conv1d_as_conv2d, transposed_as_conv
from .float_checks import check_floats
from .fusion import fuse_bias_and_clamp, fuse_elementwise, fuse_squares
from .grouping import group_convolutions
from .in_place import update_in_place
from .links import link_stages
from .ordering import order_for_memory
from .packing import pack_weights
from .segments import segment_loops


def passes(settings: Settings) -> dict[str, Callable[[Graph], Graph]]:
    local: dict[str, Callable[[Graph], Graph]] = {
        "dead_code": Graph.pruned,
        "fold_constants": fold_constants,
        **({"check_floats": check_floats} if settings.checks_floats else {}),
        "split_complex": split_complex,
        "translate": partial(translate, settings=settings),
        "cut_attention": partial(cut_attention, settings=settings),
        "fold_batch_norm": fold_batch_norm,
        "fuse_bias_and_clamp": fuse_bias_and_clamp,
        "conv1d_as_conv2d": conv1d_as_conv2d,
        "transposed_as_conv": transposed_as_conv,
        "pack_weights": pack_weights,
        "group_convolutions": partial(group_convolutions, settings=settings),
        "fuse_squares": fuse_squares,
        "fuse_elementwise": fuse_elementwise,
        "segment_loops": partial(segment_loops, settings=settings),
        "link_stages": partial(link_stages, is_pipelined=settings.is_pipelined),
        **(
            {"order_for_memory": partial(order_for_memory, accumulation=settings.accumulation)}
            if settings.training
            else {}
        ),
        "update_in_place": update_in_place,
    }
    # Translation visits the bodies itself, so that one error can list every unsupported op.
    # A body has no stages.
    whole = ("translate", "link_stages", "order_for_memory")
    return {name: run if name in whole else partial(everywhere, run) for name, run in local.items()}
