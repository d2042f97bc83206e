"""What the bytes of a buffer are for."""

from ..tiles.origin import Role, role_of
from ..tiles.program.program import Program
from ..tiles.program.steps import Buffer, buffers_of, leaves

RESIDENT = ("weight", "state", "optimizer_state", "accumulator")  # they stay from call to call
PER_SAMPLE = ("input", "activation", "kept_activation", "gradient")  # most of these grow with the batch


def training_categories(program: Program) -> dict[Buffer, str]:
    """Tells activations apart by the ops that use them. One that is overwritten keeps its category."""
    users: dict[Buffer, list[Role]] = {}
    # Later ops may read the copy of an operand that an earlier one received.
    for op in program.ops:
        role = role_of(op.origins)
        for buffer in (buffer for step, _ in leaves(op.steps) for buffer in buffers_of(step)):
            if buffer.category in ("activation", "temporary"):
                users.setdefault(buffer, []).append(role)
    found = {buffer: "kept_activation" for buffer in program.addresses if buffer.category == "stash"}
    for buffer, (maker, *readers) in users.items():
        if maker in ("backward", "update") and buffer.category == "activation":
            found[buffer] = "gradient"
        elif maker == "forward" and any(reader != "forward" for reader in readers):
            found[buffer] = "kept_activation"
    return found
