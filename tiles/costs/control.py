"""What it costs a tile to follow the program."""

from ..target import Target


def branch_test_cycles(target: Target) -> int:
    return target.vertex_launch_cycles


def control_code_bytes(target: Target, steps: int) -> int:
    return target.control_code_bytes + steps * target.control_step_bytes
