"""The graph passes, in the order in which they run."""

from collections.abc import Callable
from functools import partial

from ..ir.graph import Graph, everywhere
from ..settings import Settings
from ..sharding import shard_layers, shard_over_replicas
from ..translate import translate
from .attention import cut_attention
from .batch_norm import fold_batch_norm
from .complex import split_complex
from .constants import fold_constants, share_constants
from .convolutions import conv1d_as_conv2d, transposed_as_conv
from .float8 import in_float8
from .float_checks import check_floats
from .fusion import fuse_bias_and_clamp, fuse_elementwise, fuse_squares
from .grouping import group_convolutions
from .in_place import update_in_place
from .integer_weights import with_integer_weights
from .large_weights import cut_large_weights
from .links import link_stages
from .off_chip import move_off_chip
from .ordering import order_for_memory
from .packing import pack_weights
from .segments import segment_loops


def passes(settings: Settings) -> dict[str, Callable[[Graph], Graph]]:
    locations = settings.locations.values()
    is_sharded = settings.batching.replicas > 1 and any(own.sharded_from is not None for own in locations)
    streams = settings.resident_bytes is not None or settings.location("weight").remote_from is not None
    keeps_sums = settings.resident_bytes is None and settings.location("accumulator").remote_from is None
    is_remote = streams or any(own.remote_from is not None for own in locations)
    integers = settings.integer_weights
    local: dict[str, Callable[[Graph], Graph]] = {
        "dead_code": Graph.pruned,
        "fold_constants": fold_constants,
        **({"check_floats": check_floats} if settings.checks_floats else {}),
        "split_complex": split_complex,
        "translate": partial(translate, settings=settings),
        "fold_batch_norm": fold_batch_norm,
        **(
            {"cut_large_weights": partial(cut_large_weights, settings=settings, with_tables=streams)}
            if streams or integers
            else {}
        ),
        **(
            {"integer_weights": partial(with_integer_weights, asked=integers, shards=settings.shards)}
            if integers
            else {}
        ),
        **({"shard_layers": partial(shard_layers, shards=settings.shards)} if settings.shards > 1 else {}),
        **({"shard_over_replicas": partial(shard_over_replicas, settings=settings)} if is_sharded else {}),
        "cut_attention": partial(cut_attention, settings=settings),
        "fuse_bias_and_clamp": fuse_bias_and_clamp,
        "conv1d_as_conv2d": conv1d_as_conv2d,
        "transposed_as_conv": transposed_as_conv,
        **({"in_float8": partial(in_float8, float8=settings.float8)} if settings.float8 else {}),
        "pack_weights": pack_weights,
        "group_convolutions": partial(group_convolutions, settings=settings),
        "fuse_squares": fuse_squares,
        "fuse_elementwise": fuse_elementwise,
        "segment_loops": partial(segment_loops, settings=settings),
        **({"share_constants": share_constants} if settings.generation else {}),
        "link_stages": partial(link_stages, is_pipelined=settings.is_pipelined),
        **(
            {"order_for_memory": partial(order_for_memory, reduces_first=keeps_sums)}
            if settings.training
            else {}
        ),
        **({"move_off_chip": partial(move_off_chip, settings=settings)} if is_remote else {}),
        "update_in_place": update_in_place,
    }
    # Translation visits the bodies itself, so that one error can list every unsupported op.
    # A body has no stages, and reaches nothing outside its chip.
    whole = (
        "translate",
        "shard_layers",
        "shard_over_replicas",
        "cut_large_weights",
        "integer_weights",
        "in_float8",
        "link_stages",
        "order_for_memory",
        "move_off_chip",
    )
    return {name: run if name in whole else partial(everywhere, run) for name, run in local.items()}
