"""What gathering, scattering, scanning and sorting vertices cost."""

from ..numbers import Count, ceil_div, round_up
from ..program.vertices import Lookup, Scan, Scatter, Sort
from ..target import Target
from .vector import RATE_OF, element_cycles, issue_interval, lanes


def lookup_cycles(target: Target, vertex: Lookup) -> Count:
    """Any tile may turn out to hold all of the rows that are asked for."""
    interval = issue_interval(target)
    index, element = target.lookup_index_cycles * interval, target.lookup_element_cycles * interval
    if isinstance(vertex, Scatter) and vertex.combine:
        # Two picks may name one row, so the workers cannot share out the indices.
        index = target.scatter_index_cycles * interval
        element += element_cycles(target, RATE_OF[vertex.combine], vertex.dtype)
    runs = (vertex.outer - vertex.index_lists) * target.copy_run_cycles
    each = vertex.index_lists * index + runs + vertex.outer * vertex.inner * element
    return target.lookup_setup_cycles + vertex.picks * each


def scan_cycles(target: Target, vertex: Scan) -> Count:
    """Each total waits for the one before, so workers and lanes share out only the other axes."""
    width = lanes(target, vertex.dtype)
    chains = round_up(vertex.outer * ceil_div(vertex.inner, width), target.workers) * width
    rate = element_cycles(target, RATE_OF[vertex.combine], vertex.dtype)
    return target.vector_setup_cycles + rate * chains * vertex.depth


def sort_cycles(target: Target, vertex: Sort) -> Count:
    """A merge sort: each pass doubles the runs, with one comparison for each element."""
    passes = (ceil_div(vertex.depth, vertex.run) - 1).bit_length()
    elements = round_up(vertex.outer * vertex.depth, target.workers)
    return target.vector_setup_cycles + passes * elements * element_cycles(target, "compare", vertex.dtype)
