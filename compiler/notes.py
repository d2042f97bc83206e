"""What a user should know about a compile. Each note is a warning, and a line of the profile."""

from collections.abc import Iterable, Iterator

from ..tiles.origin import Origin
from ..tiles.program.program import Program
from ..tiles.target import Target
from ..tiles.topology import Among
from .ir.captured import CapturedGraph
from .ir.graph import Graph, Node
from .ir.ops import Constant, Contraction, Elementwise, Load, State
from .ir.recipe import main_tensor
from .ir.training import Backward, Training
from .planning.plans import ContractionPlan, MultiConvPlan, Plans
from .settings import Settings


def notes_on(
    captured: CapturedGraph, settings: Settings, graph: Graph, plans: Plans, program: Program
) -> list[str]:
    system = _system_notes(captured, settings, program)
    return [
        *_type_notes(captured),
        *(
            _training_notes(captured.backward, settings.training)
            if captured.backward and settings.training
            else _mode_notes(graph)
        ),
        *_check_notes(settings),
        *_plan_notes(plans, program.target),
        *system,
        *_sharding_notes(settings, graph),
    ]


def _system_notes(captured: CapturedGraph, settings: Settings, program: Program) -> Iterator[str]:
    overlaps, io_tiles = captured.overlaps, settings.io_tiles
    wants_overlap = settings.overlaps_all or overlaps.inputs or overlaps.outputs
    if wants_overlap and not io_tiles:
        yield "Host transfers overlap only by way of I/O tiles. Add options.TensorLocations.numIOTiles(32)."
    if io_tiles and not wants_overlap and not program.remote_buffers:
        yield (
            f"The {io_tiles} I/O tiles are idle. Add options.enableOverlappedIO(True), or mark tensors with "
            "set_overlap_for_input and set_overlap_for_output."
        )
    for line in overlaps.strays[:1]:
        yield f"{line} asks to overlap a tensor that is no input or output of the model, which has no effect."
    if settings.chips and captured.blocks:
        yield "setChips splits the model by itself, so the model's own blocks have no effect."
    if isinstance(settings.chips, int) and program.chips * program.shards < settings.chips:
        parts, used = settings.chips // program.shards, program.chips * program.shards
        yield f"The model cannot be cut into {parts} parts, and uses {used} of the chips."


def _sharding_notes(settings: Settings, graph: Graph) -> Iterator[str]:
    stored = [(node, node.op) for node in graph.all_nodes() if isinstance(node.op, Constant | State)]

    def whole(nodes: Iterable[tuple[Node, Constant | State]], among: Among) -> str:
        left = [op for _, op in nodes if all(own.among != among for own in op.shardings)]
        names = [
            *dict.fromkeys(
                filter(None, (op.name if isinstance(op, State) else main_tensor(op.recipe) for op in left))
            )
        ]
        return "".join(names[:1]) + (f" and {len(names) - 1} more tensors" if len(names) > 1 else "")

    if settings.shards > 1:
        layers = (node for node in graph.all_nodes() if isinstance(node.op, Contraction))
        read = {
            x.root.inputs[0].root if isinstance(x.root.op, Load) else x.root
            for n in layers
            for x in n.inputs[1:2]
        }
        if not any(op.shardings for _, op in stored):
            yield (
                "setTensorParallel finds no layer to share, outside loops and branches. Each chip does all "
                "the work."
            )
        elif names := whole((pair for pair in stored if pair[0] in read), "shards"):
            yield f"Each chip of a group holds all of {names}, which {settings.shards} chips cannot share."
    if (replicas := settings.batching.replicas) > 1:
        kinds = ((node, op, op.category if isinstance(op, State) else "weight") for node, op in stored)
        asked = (
            (node, op)
            for node, op, kind in kinds
            if settings.location(kind).is_sharded(node.size)
            and (isinstance(op, Constant) or op.laid_out_like)
        )
        if names := whole(asked, "replicas"):
            yield (
                f"Each replica holds all of {names}. Only a tensor with an axis that {replicas} divides is "
                "sharded, and none in which micro-batches add up."
            )


def random_origins(graph: Graph) -> list[Origin]:
    return [
        origin
        for node in graph.all_nodes()
        if isinstance(node.op, Elementwise) and any(i.op == "random" for i in node.op.program.instructions)
        for origin in node.origins
    ]


def _mode_notes(graph: Graph) -> list[str]:
    drops = [origin for origin in random_origins(graph) if "dropout" in origin.op][:1]
    return [f"{op} is in training mode, and drops values. model.eval() turns it off." for op in drops]


def _training_notes(backward: Backward, training: Training) -> Iterator[str]:
    yield from backward.notes
    listed = {name for group in training.optimizer.groups for name in group.names}
    if left := [name for name in backward.weights if name not in listed]:
        names = left[0] + (f" and {len(left) - 1} more parameters" if len(left) > 1 else "")
        yield f"The optimizer lacks {names}, which will not be trained. If meant, set requires_grad=False."


def _check_notes(settings: Settings) -> Iterator[str]:
    if settings.checks_floats:
        yield (
            "Floating-point exceptions are found by ops on the tiles, which real chips do not need. For "
            "cycles and memory, turn enableFloatingPointExceptions off."
        )


def _type_notes(captured: CapturedGraph) -> Iterator[str]:
    if "float64" in captured.types:
        yield "The tiles have no float64 arithmetic, and compute it in float32."
    if "bfloat16" in captured.types:
        yield "Real IPUs have no bfloat16. It rounds as in torch here, and is priced as float16."


def _plan_notes(plans: Plans, target: Target) -> Iterator[str]:
    for op in plans.all_ops():
        if isinstance(op, MultiConvPlan) and op.fallback:
            yield f"{op.site.name} runs serially: {op.fallback}."
    contractions = [op for op in plans.all_ops() if isinstance(op, ContractionPlan)]
    if any(op.chosen.problem.partials.kind != "f" for op in contractions):
        yield (
            "Real IPUs have no integer matrix unit. These cycles assume one with "
            f"{target.amp_units_int8} units (the target's amp_units_int8)."
        )
    if over := [
        op for op in contractions if not op.site.forced and op.chosen.cost.temp_bytes > op.temp_limit_bytes
    ]:
        names = over[0].site.name + (f" and {len(over) - 1} more ops" if len(over) > 1 else "")
        yield f"No plan for {names} meets the memory proportion. The plan with least memory is used."
