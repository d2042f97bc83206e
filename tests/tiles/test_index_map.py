import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tilesim.tiles.program.index_map import IndexMap
from views import evaluate, shapes, view_chains

many = settings(max_examples=settings().max_examples * 16)


@many
@given(shapes.flatmap(view_chains))
def test_views_equal_numpy(chain):
    index, twin = chain
    np.testing.assert_array_equal(evaluate(index), twin)


@many
@given(st.data(), shapes)
def test_composition(data, shape):
    inner, inner_twin = data.draw(view_chains(shape))
    outer, outer_twin = data.draw(view_chains(inner.shape))
    expected = np.where(outer_twin < 0, outer_twin, inner_twin.ravel()[outer_twin.clip(0)])
    np.testing.assert_array_equal(evaluate(outer.then(inner)), expected)


@many
@given(st.data(), shapes)
def test_reshapes_and_permutations_can_be_undone(data, shape):
    index, twin = data.draw(view_chains(shape, moves=("reshape", "permute")))
    np.testing.assert_array_equal(twin.ravel()[evaluate(index.inverse(shape))].ravel(), np.arange(twin.size))


@many
@given(shapes.flatmap(view_chains))
def test_axes_said_to_repeat_do(chain):
    index, twin = chain
    for axis in index.repeating_axes():
        assert (twin == twin.take([0], axis)).all()


def test_a_broadcast_is_seen_through_a_reshape():
    per_group = IndexMap.identity((1, 1, 4, 1)).broadcast((5, 6, 4, 3))
    assert per_group.reshape((30, 12)).repeating_axes() == (0,)


def test_maps_that_lose_or_repeat_elements_have_no_inverse():
    index = IndexMap.identity((4, 6))
    for lossy in (index.slice(0, 0, 3), index.broadcast((2, 4, 6)), index.pad(1, 1, -1)):
        assert lossy.inverse((4, 6)) is None


def test_chains_stay_short():
    index = IndexMap.identity((2, 3, 4, 5))
    assert index.permute((0, 2, 3, 1)).permute((0, 3, 1, 2)).is_identity
    assert len(index.reshape((6, 20)).pad(0, 1, 1).slice(1, 2, 5, 3).permute((1, 0)).views) == 1
    assert len(index.permute((3, 1, 0, 2)).reshape((120,)).reshape((10, 12)).views) == 2
