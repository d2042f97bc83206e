"""The methods by which a tile multiplies and accumulates, and what each costs."""

from dataclasses import replace
from functools import reduce
from math import prod

import numpy as np

from ..numbers import FLOAT, Count, DType, Shape, ceil_div, round_up
from ..program.vertices import Contract, Method, Window
from ..target import Target
from .vector import element_cycles, issue_interval, lanes


def amp_units(target: Target, dtype: DType, partials: DType) -> int:
    """How many output channels the matrix unit computes at once."""
    if dtype.kind != "f":
        return target.amp_units_int8
    if dtype.is_float8:
        return target.amp_units_float8
    if dtype == FLOAT:
        return target.amp_units_float
    return target.amp_units_half if partials.is_half else target.amp_units_mixed


def peak_macs_per_cycle(target: Target, dtype: DType, partials: DType) -> float:
    """The rate of one tile's matrix unit while it streams."""
    panel = amp_units(target, dtype, partials) * target.amp_panel_bytes // dtype.itemsize
    return panel / _position_cycles(target, dtype)


def teraflops(macs_per_cycle: float, clock_mhz: float) -> float:
    return 2e-6 * macs_per_cycle * clock_mhz


def _amp_widths(target: Target, units: int) -> list[int]:
    """The output channels that a unit may use, from all of them down to twice its narrow mode."""
    halvings = (target.amp_min_units << shift for shift in range(units.bit_length(), 0, -1))
    return [units, *(width for width in halvings if width < units)]


def methods(target: Target, dtype: DType, partials: DType, sizes: Shape, window: Window) -> list[Method]:
    """The methods worth trying for a batch, its positions, the groups, and each one's inputs and outputs."""
    batch, *_, groups, inputs, outputs = sizes
    panel, units = target.amp_panel_bytes // dtype.itemsize, amp_units(target, dtype, partials)
    # Narrower groups of channels only pay where full ones would need padding.
    input_grains = [panel, panel // 2, panel // 4] if inputs % panel else [panel]
    widths = _amp_widths(target, units)
    output_grains = dict.fromkeys([*widths, *[min(units, target.amp_min_units)] * bool(outputs % widths[-1])])
    found = [Method("amp", 1, i, o) for i in input_grains for o in output_grains]
    if (merged := min(groups, panel // inputs, units // outputs)) > 1:
        found.append(Method("amp", merged, inputs, outputs))  # a block-diagonal panel
    if not window.size and batch < min(outputs, target.workers * units):
        found.append(Method("swapped", 1, panel, min(units, target.amp_min_units)))
    if dtype.itemsize == 1:
        return found
    found.append(Method("hmac", 1, 2 if dtype.is_half else 1, 1))
    if inputs == 1 and not window.size:
        found.append(Method("outer", 1, 1, lanes(target, dtype)))
    if dtype.is_half and groups > 1:
        found.append(Method("vmac", lanes(target, dtype) * (2 if partials.is_half else 1), 1, 1))
    slides = window.size and window.stride[-1] <= target.slic_max_stride and window.dilation[-1] == 1
    if dtype.is_half and slides:
        channels = [w for w in (1, 2, target.slic_channels) if target.slic_channels % w == 0]
        found += [Method("slic", target.slic_channels // w, w, w) for w in channels]
    return found


def contract_cycles(target: Target, vertex: Contract) -> Count:
    kernels = {"swapped": _amp_swapped, "slic": _slic, "vmac": _vmac, "hmac": _hmac, "outer": _outer}
    kernels["amp"] = _amp_window if vertex.window.size else _amp_pointwise
    # The kernels start from zero, so a loop over the inputs adds each trip's sums to those before.
    adding = (
        vertex.accumulates * prod(vertex.blocks[-1]) * element_cycles(target, "arithmetic", vertex.partials)
    )
    return kernels[vertex.method.name](target, vertex) + adding


def _position_cycles(target: Target, dtype: DType) -> float:
    """The workers share the unit. Too few leave it waiting, but more do not make it faster."""
    cycles = target.amp_position_cycles_float if dtype == FLOAT else target.amp_position_cycles_half
    return max(1, cycles) * max(1, issue_interval(target))


def _channel_groups(vertex: Contract) -> tuple[Count, Count, Count]:
    method = vertex.method
    return (
        ceil_div(vertex.groups, method.groups),
        ceil_div(vertex.inputs, method.inputs),
        ceil_div(vertex.outputs, method.outputs),
    )


def _positions(target: Target, vertex: Contract) -> Count:
    """Workers take turns, so a pass lasts as long as if each had the largest share."""
    return round_up(vertex.batch * prod(vertex.positions), target.workers)


def _rows_per_worker(target: Target, vertex: Contract) -> Count:
    return ceil_div(vertex.batch * prod(vertex.positions[:-1]), target.workers)


def _clear_cycles(target: Target, vertex: Contract) -> Count:
    return vertex.operand_bytes[-1] / target.copy_bytes_per_cycle


def _busy_units(target: Target, method: Method) -> Count:
    return round_up(method.groups * method.outputs, target.amp_min_units)


def _amp_pass(target: Target, vertex: Contract) -> Count:
    """Load one panel, then stream every position past it. The two do not overlap."""
    load = _busy_units(target, vertex.method) * target.amp_panel_bytes / target.amp_load_bytes_per_cycle
    return load + _position_cycles(target, vertex.dtype) * _positions(target, vertex)


def _amp_pointwise(target: Target, vertex: Contract) -> Count:
    groups, inputs, outputs = _channel_groups(vertex)
    is_float = vertex.dtype == FLOAT
    overhead = target.amp_pass_cycles_float if is_float else target.amp_pass_cycles_half
    # In half the first pass clears the sums as it goes. In float it has no store to spare for that.
    cleared_bytes = (
        is_float * _positions(target, vertex) * _busy_units(target, vertex.method) * FLOAT.itemsize
    )
    per_output = inputs * (_amp_pass(target, vertex) + overhead) + cleared_bytes / target.copy_bytes_per_cycle
    per_group = outputs * per_output + inputs * target.amp_input_group_cycles
    return target.amp_vertex_cycles + groups * per_group


def _amp_swapped(target: Target, vertex: Contract) -> Count:
    """A small batch takes the place of the weights in the panel. The sums then need transposing."""
    units = amp_units(target, vertex.dtype, vertex.partials)
    options = (
        replace(
            vertex, batch=vertex.outputs, outputs=vertex.batch, method=replace(vertex.method, outputs=count)
        )
        for count in (*_amp_widths(target, units), vertex.method.outputs)
    )
    transposing = (vertex.batch > 1) * (
        target.copy_setup_cycles + prod(vertex.blocks[-1]) * target.copy_run_cycles
    )
    return reduce(np.minimum, (_amp_pointwise(target, swapped) for swapped in options)) + transposing


def _amp_window(target: Target, vertex: Contract) -> Count:
    # A panel that narrow channels leave part empty takes several rows of the kernel instead.
    width = vertex.method.groups * vertex.method.inputs * vertex.dtype.itemsize
    room = target.amp_panel_bytes // width if len(vertex.window.size) > 1 else 1
    rows, extra = 1, 0
    if room >= 4:
        rows, extra = 4, target.amp_window_four_rows_cycles
    elif room >= 2:
        rows, extra = 2, target.amp_window_two_rows_cycles
    taps = ceil_div(vertex.window.size[0], rows) * prod(vertex.window.size[1:])
    row_cycles = target.amp_window_row_cycles * _rows_per_worker(target, vertex)
    one_pass = _amp_pass(target, vertex) + target.amp_window_pass_cycles + row_cycles + extra
    per_pair = target.amp_window_group_cycles + taps * one_pass
    setup = target.amp_window_vertex_cycles + _clear_cycles(target, vertex)
    return setup + prod(_channel_groups(vertex)) * per_pair


def _slic(target: Target, vertex: Contract) -> Count:
    window = vertex.window
    is_half = vertex.partials.is_half
    rate = target.slic_position_cycles_half if is_half else target.slic_position_cycles_float
    one_pass = (
        target.slic_pass_cycles
        + (target.slic_depthwise_cycles if vertex.method.groups > 1 else 0)
        + rate * window.stride[-1] * _positions(target, vertex) * max(1, issue_interval(target))
        + target.slic_row_cycles * (1 + rate) * _rows_per_worker(target, vertex)
    )
    taps = prod(window.size[:-1]) * ceil_div(window.size[-1], target.slic_taps)
    return _clear_cycles(target, vertex) + prod(_channel_groups(vertex)) * taps * one_pass


def _vmac(target: Target, vertex: Contract) -> Count:
    rate = target.vmac_mac_cycles_half if vertex.partials.is_half else target.vmac_mac_cycles_float
    run = target.vmac_run_cycles + vertex.window.taps * vertex.method.groups * rate
    runs = prod(_channel_groups(vertex)) * _positions(target, vertex)
    # Each worker sums into a copy of its own, and the copies are added at the end.
    copies = target.workers * prod(vertex.blocks[-1])
    final_sum = copies * element_cycles(target, "reduce", vertex.partials)
    return target.vector_setup_cycles + runs * run * issue_interval(target) + final_sum


def _hmac(target: Target, vertex: Contract) -> Count:
    dot = ceil_div(vertex.inputs, lanes(target, vertex.dtype)) + target.hmac_dot_cycles
    # Workers share out the output channels as readily as the positions: the operands can swap roles.
    outputs = round_up(prod(vertex.blocks[-1]), target.workers)
    each = vertex.window.taps * dot + target.hmac_output_cycles
    return (
        target.vector_setup_cycles + _clear_cycles(target, vertex) + outputs * each * issue_interval(target)
    )


def _outer(target: Target, vertex: Contract) -> Count:
    vectors = ceil_div(vertex.outputs, lanes(target, vertex.partials))
    rows = _positions(target, vertex) * vertex.groups
    return target.vector_setup_cycles + rows * (vectors + target.hmac_output_cycles) * issue_interval(target)
