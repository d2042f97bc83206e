"""Every parameter of a target moves some figure, and the right way."""

import dataclasses
from functools import cache

import pytest
import torch
import torch.nn.functional as F
from torch.ao.nn import quantized

import tilesim
from support import chip, figures, sharded
from tilesim.tiles.costs.vector import RATE_OF

MK2 = tilesim.Target.load()
TILES = 8  # enough to keep a link between chips busy


def halves(*shape):
    return torch.ones(shape, dtype=torch.half)


def conv(channels, outputs, kernel, size, stride=1, groups=1, dtype=torch.half):
    x, w = torch.ones(1, channels, *size), torch.ones(outputs, channels // groups, *kernel)
    return lambda x, w: F.conv2d(x, w, stride=stride, groups=groups), x.to(dtype), w.to(dtype)


def far_apart(x):
    with tilesim.Block(ipu_id=0):
        x = x.relu()
    with tilesim.Block(ipu_id=5):
        return x.exp()


def across_racks(x):
    x = x.relu()
    with tilesim.Block(ipu_id=64):
        return x.exp()


def streamed(options):
    options.TensorLocations.setWeightLocation(tilesim.TensorLocationSettings().useOnChipStorage(False))
    return options


def half_partials(options):
    options.Precision.setPartialsType(torch.half)
    return options


def replicas(options):
    return options.replicationFactor(8)


CODES = torch.quantize_per_tensor(torch.ones(256, 64), 0.5, 0, torch.quint8)
PICKS = torch.zeros(64, dtype=torch.long)
# Each case: the parameters that it needs, a function with its inputs, and maybe further options.
CASES = [
    (
        "tiles clock_mhz workers issue_cycles vector_bytes rated_vector_bytes vertex_launch_cycles "
        "host_gigabytes_per_second host_latency_microseconds vector_setup_cycles vector_instruction_cycles "
        "stack_bytes control_code_bytes control_step_bytes host_exchange_code_bytes kernel_code_bytes "
        "vertex_state_bytes vertex_pointer_bytes",
        (lambda x: x * x + x, torch.ones(4096)),
    ),
    (
        "sync_cycles exchange_latency_cycles exchange_bytes_per_cycle exchange_run_cycles "
        "exchange_shortest_run_bytes copy_bytes_per_cycle copy_setup_cycles exchange_step_code_bytes "
        "exchange_message_code_bytes",
        (lambda x: x + x.transpose(0, 1), torch.ones(32, 32, 4)),
    ),
    ("copy_run_cycles exchange_word_bytes", (lambda x: x + x.transpose(0, 1), halves(64, 64, 3))),
    ("tiles_per_bus", (lambda x, w: x.relu() @ w, halves(32, 64), halves(64, 512))),
    ("chips_per_host_link", (torch.relu, torch.ones(8, 4096)), replicas),
    (
        "link_gigabytes_per_second link_latency_microseconds link_hop_microseconds",
        (far_apart, torch.ones(4096)),
        sharded,
    ),
    (
        "chips_per_rack gateway_gigabytes_per_second gateway_hop_microseconds",
        (across_racks, torch.ones(4096)),
        sharded,
    ),
    (
        "offchip_gigabytes_per_second offchip_latency_microseconds",
        (torch.nn.Linear(8, 64), torch.ones(8)),
        streamed,
    ),
    (
        "amp_units_mixed amp_panel_bytes amp_load_bytes_per_cycle amp_position_cycles_half "
        "amp_pass_cycles_half amp_input_group_cycles amp_vertex_cycles contraction_code_bytes "
        "worklist_entry_bytes",
        (torch.matmul, halves(512, 64), halves(64, 64)),
    ),
    ("amp_units_half", (torch.matmul, halves(512, 64), halves(64, 64)), half_partials),
    ("amp_min_units", (torch.matmul, halves(512, 64), halves(64, 8)), half_partials),
    (
        "amp_units_float amp_position_cycles_float amp_pass_cycles_float",
        (torch.matmul, torch.ones(512, 64), torch.ones(64, 64)),
    ),
    ("amp_units_int8", (quantized.Linear(64, 64), CODES)),
    (
        "amp_window_pass_cycles amp_window_row_cycles amp_window_group_cycles amp_window_vertex_cycles",
        conv(16, 8, (3, 3), (34, 66)),
    ),
    ("amp_window_two_rows_cycles", conv(8, 8, (4, 3), (34, 66))),
    ("amp_window_four_rows_cycles", conv(4, 8, (4, 3), (34, 130))),
    (
        "slic_position_cycles_float slic_pass_cycles slic_depthwise_cycles slic_row_cycles",
        conv(4, 4, (3, 4), (26, 130), groups=4),
    ),
    ("slic_channels", conv(64, 64, (3, 4), (8, 130), groups=64)),
    ("slic_taps", conv(4, 4, (3, 8), (26, 130), groups=4)),
    ("slic_max_stride", conv(4, 4, (1, 4), (26, 512), stride=(1, 3), groups=4)),
    ("slic_position_cycles_half", conv(4, 4, (3, 4), (26, 130), groups=4), half_partials),
    ("vmac_mac_cycles_float vmac_run_cycles", conv(16, 16, (7, 7), (9, 9), groups=16)),
    ("vmac_mac_cycles_half", conv(16, 16, (7, 7), (9, 9), groups=16), half_partials),
    ("hmac_dot_cycles hmac_output_cycles", (torch.matmul, torch.ones(1, 256), torch.ones(256, 4))),
    ("vector_row_cycles", (lambda x: x - x.amax(1, keepdim=True), torch.ones(256, 16))),
    ("broadcast_register_vectors", (torch.add, torch.ones(256, 8), torch.ones(8))),
    ("int32_cycles integer_divide_cycles", (lambda x: x // (x + 1), torch.ones(256, dtype=torch.int))),
    ("int64_cycles", (lambda x: x + 1, PICKS)),
    ("reduce_setup_cycles reduce_output_cycles reduce_run_outputs", (lambda x: x.sum(0), halves(4, 1024))),
    ("pool_setup_cycles pool_row_cycles", (lambda x: F.max_pool2d(x, 2), halves(1, 8, 16, 16))),
    ("lookup_setup_cycles lookup_index_cycles lookup_element_cycles", (F.embedding, PICKS, halves(32, 16))),
    ("scatter_index_cycles", (lambda x, i: x.index_add(0, i, x), torch.ones(64, 16), PICKS)),
]
CASE_OF = {name: case for names, *case in CASES for name in names.split()}
# More of these makes a program faster. More of any other makes it slower, or larger.
WIDTHS = [
    "tiles",
    "clock_mhz",
    "workers",
    "vector_bytes",
    "tiles_per_bus",
    "exchange_word_bytes",
    "amp_panel_bytes",
    "slic_channels",
    "slic_taps",
    "slic_max_stride",
    "reduce_run_outputs",
    "broadcast_register_vectors",
]
SIZES = (
    "stack_bytes",
    "_code_bytes",
    "_step_bytes",
    "_state_bytes",
    "_pointer_bytes",
    "_entry_bytes",
)
# Each with a parameter that has the same case, and the part of the energy that it alone moves.
ENERGY_CASES = {
    "idle_tile_milliwatts": ("tiles", "idle"),
    "flop_picojoules_half": ("amp_units_half", "arithmetic"),
    "flop_picojoules_mixed": ("amp_units_mixed", "arithmetic"),
    "flop_picojoules_float": ("amp_units_float", "arithmetic"),
    "flop_picojoules_8bit": ("amp_units_int8", "arithmetic"),
    "busy_tile_picojoules": ("tiles", "arithmetic"),
    "data_activity": ("amp_units_half", "arithmetic"),
    "exchange_byte_picojoules": ("sync_cycles", "exchange"),
    "link_byte_picojoules": ("link_hop_microseconds", "links"),
    "offchip_byte_picojoules": ("offchip_latency_microseconds", "offchip"),
}
RATES = {
    "arithmetic": lambda x: x + x,
    "scalar": torch.neg,
    "select": lambda x: x.clamp(0, 2),
    "compare": lambda x: x > 0,
    "divide": lambda x: x / x,
    "cast": lambda x: x.half() if x.dtype == torch.float else x.float(),
    "integer_cast": lambda x: x.int(),
    "swish": F.silu,
    "gelu": F.gelu,
    "random": torch.rand_like,
    "remainder": lambda x: x % 3,
    "power": lambda x: x**x,
    "sine": torch.sin,
    "tangent": torch.tan,
    "arcsine": torch.asin,
    "arctangent": torch.atan,
    "special": torch.lgamma,
    "reduce": torch.amax,
    "pool": lambda x: F.max_pool2d(x, 2),
}


def profile(call, configure=lambda options: options, **changes):
    return figures(*call, options=configure(chip(**{"tiles": TILES, **changes})))


@cache
def usual(name):
    return profile(*CASE_OF[name])


def test_every_parameter_has_a_case():
    assert {field.name for field in dataclasses.fields(MK2)} - CASE_OF.keys() == {
        "name",
        "tile_bytes",
        "element_cycles",
        *("topology", "chips_per_gateway"),  # in test_collectives.py
        "offchip_bytes",  # in test_off_chip.py
        "amp_units_float8",  # in test_narrow_types.py
        *("sync_tiles", "exchange_chip_bytes_per_cycle"),  # in test_large_chips.py
        *ENERGY_CASES,
    }
    assert set(RATE_OF.values()) <= set(MK2.element_cycles)


@pytest.mark.filterwarnings("ignore:Real IPUs have no integer")
@pytest.mark.parametrize("name", CASE_OF)
def test_twice_a_parameter(name):
    doubled = 2 * (TILES if name == "tiles" else getattr(MK2, name))
    before, after = usual(name), profile(*CASE_OF[name], **{name: doubled})
    if name.endswith(SIZES):
        assert sum(after["memory"]["peak_by_tile"]) > sum(before["memory"]["peak_by_tile"])
    elif name in WIDTHS or name.startswith("amp_units") or name.endswith(("per_cycle", "per_second")):
        assert after["seconds"] < before["seconds"]
    else:
        assert after["seconds"] > before["seconds"]


@pytest.mark.filterwarnings("ignore:Real IPUs have no integer")
@pytest.mark.parametrize("name", ENERGY_CASES)
def test_half_a_parameter_of_energy(name):
    case, part = ENERGY_CASES[name]
    before, after = usual(case), profile(*CASE_OF[case], **{name: getattr(MK2, name) / 2})
    old, new = (data["energy"]["joules_by_part"] for data in (before, after))
    assert (after["cycles"], [key for key in old if new[key] != old[key]]) == (before["cycles"], [part])
    assert old[part] / 2 <= new[part] * (1 + 1e-9) < old[part]


def test_larger_tiles_fit_more():
    call = torch.relu, torch.ones(32768)
    assert [profile(call, tile_bytes=size)["fits"] for size in (16384, 32768)] == [False, True]


@pytest.mark.parametrize("rate", MK2.element_cycles)
def test_twice_a_rate(rate):
    function, (half, single) = RATES.get(rate) or getattr(torch, rate), MK2.element_cycles[rate]
    x, slower = halves(1, 8, 16, 16), {rate: (2 * half, 2 * single)}
    for own in (x, x.float()):
        assert (
            profile((function, own), element_cycles=slower)["seconds"] > profile((function, own))["seconds"]
        )


@pytest.mark.parametrize(
    ("function", "half", "single"),
    [(torch.tan, 5700, 5100), (torch.asin, 102, 102), (torch.log1p, 4.5, 9), (lambda x: x % x, 75, 66.5)],
)
def test_documented_rates(function, half, single):
    for dtype, rate in ((torch.half, half), (torch.float, single)):
        small, large = (profile((function, torch.ones(n, dtype=dtype)), tiles=1) for n in (2400, 4800))
        assert large["cycles"]["compute"] - small["cycles"]["compute"] == 2400 * rate
