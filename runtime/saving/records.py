"""The names that a file gives to our classes and their fields. Nothing else is ever built from a file.

The code may rename or move either, as long as the strings here stay. To change those, see `upgrade.py`.
"""

from dataclasses import dataclass
from typing import Any

from ...compiler.executable import Executable, Output, Split
from ...compiler.ir.printer import Printer
from ...compiler.ir.training import Optimizer, ParameterGroup, Training
from ...tiles.origin import Origin
from ...tiles.program import program, steps, vertices
from ...tiles.program.index_map import IndexMap
from ...tiles.program.layout import Layout
from ...tiles.program.vector_program import Instruction, VectorProgram
from ...tiles.program.view import StridedView


@dataclass(frozen=True)
class Record:
    kind: Any
    attributes: dict[str, str]  # by their names on disk


def record(kind: type, same: str, **renamed: str) -> Record:
    """`same` lists the fields that have one name in both places. The others are `on_disk="attribute"`."""
    return Record(kind, {name: name for name in same.split()} | renamed)


_OP = "name kind origins steps macs plan members member_runs forced_plan"
_POOL = "combine batch positions channels window dtype result"
_LOOKUP = "outer rows picks inner dtype index_type table_rows wraps shares_indices"

RECORDS = {
    "Executable": record(
        Executable,
        "program outputs result_types changed_inputs anchors state_names states totals printers "
        "model_name samples notes split input_groups recipes training resident_bytes",
        graph_digest="model_digest",
    ),
    "Training": record(
        Training, "optimizer accumulation averages keeps_running_mean scales_automatically recomputation"
    ),
    "Optimizer": record(
        Optimizer,
        "rule groups clips accumulator_type first_type second_type combines dampens_first_step "
        "corrects_bias is_tf_variant",
    ),
    "ParameterGroup": record(ParameterGroup, "names has_momentum is_nesterov decouples_decay is_centered"),
    "Output": record(Output, "shape period"),
    "Split": record(Split, "starts memory_proportion is_pipelined lines shards"),
    "Printer": record(
        Printer,
        "title summarise_threshold edge_items max_line_width digits float_format separator open_bracket "
        "close_bracket",
    ),
    "Origin": record(Origin, "op source module scoped role"),
    "IndexMap": record(IndexMap, "views"),
    "View": record(StridedView, "shape strides offset valid fill"),
    "Layout": record(Layout, "shape block step chunk tiles slots"),
    "Instruction": record(Instruction, "op dtype args value rounds"),
    "VectorProgram": record(VectorProgram, "inputs instructions"),
    "Window": record(vertices.Window, "size stride dilation"),
    "Method": record(vertices.Method, "name groups inputs outputs"),
    "Contract": record(
        vertices.Contract,
        "method batch positions groups inputs outputs window dtype partials accumulates exponent",
    ),
    "Pool": record(vertices.Pool, _POOL),
    "Winners": record(vertices.MaxPoolIndices, f"{_POOL} field before grid"),
    "Unpool": record(vertices.Unpool, f"{_POOL} field before grid scale"),
    "Reduce": record(vertices.Reduce, "combine outer depth inner dtype result squares factor rounds_squares"),
    "Map": record(vertices.Map, "program block chunk broadcasts"),
    "Gather": record(vertices.Gather, _LOOKUP, complaint="message"),
    "Scatter": record(vertices.Scatter, f"{_LOOKUP} combine all_picks", complaint="message"),
    "Scan": record(vertices.Scan, "outer depth inner dtype combine"),
    "Sort": record(vertices.Sort, "outer depth inner dtype run"),
    "Custom": record(vertices.Custom, "name rows all_rows widths dtypes cycles"),
    "Buffer": record(steps.Buffer, "name category tiles itemsize chunk slots origins chip is_remote"),
    "Region": record(steps.Region, "buffer layout dtype"),
    "Transfer": record(steps.Transfer, "source destination index shift pads"),
    "Port": record(steps.Port, "buffer slots_per_trip"),
    "VertexSet": record(steps.VertexSet, "vertex layout inputs output"),
    "Compute": record(steps.Compute, "sets"),
    "Exchange": record(steps.Exchange, "transfers"),
    "Repeat": record(steps.Repeat, "trips body rotates"),
    "RemoteCopy": record(steps.RemoteCopy, "transfers overlaps"),
    "Collective": record(steps.Collective, "kind among method wholes part landing"),
    "Sharding": record(steps.Sharding, "among step whole"),
    "Branch": record(steps.Branch, "flag then otherwise"),
    "HostCall": record(steps.HostCall, "function sends receives"),
    "HostCopy": record(steps.HostCopy, "key shape region index period overlaps shardings"),
    "Op": record(steps.Op, _OP),
    "Link": record(steps.Link, _OP),
    "Stage": record(
        program.ProgramStage,
        "number chip links inputs from_io_tiles work to_io_tiles outputs period wave entry_point runs",
    ),
    "Program": record(
        program.Program,
        "target weights stages addresses rounds_stochastically iterations times_host_copies "
        "is_pipelined replicas shards joins_stages",
    ),
}
