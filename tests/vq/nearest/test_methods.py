"""Which screen and which last pass a graphics card gets."""

from dataclasses import replace

import pytest

from hostrt.registry.needs import MAXIMAL_RECONVERGENCE
from hostrt.vq.nearest.methods import Sizes, choose, configurations, cut_up, screens_for
from tests.backends.test_guarantees import card

TALL = Sizes(100_000, 400, 2000)


def nvidia(*lacking):
    return replace(card(*lacking, sizes=(32,)), driver="NVIDIA 580.65.06", matrix_shapes=("16x16x16",))


@pytest.mark.parametrize(
    ("sizes", "is_streamed"),
    [
        (TALL, True),
        (Sizes(100_000, 320, 2000), False),
        (Sizes(1000, 400, 2000), False),
        (Sizes(100_000, 400, 256), False),
        (Sizes(8192, 400, 10**5), False),
    ],
)
def test_long_codes_are_streamed_for_many_rows(sizes, is_streamed):
    assert choose(nvidia(), sizes).tiling.streamed == is_streamed


def test_another_driver_never_streams():
    tilings = [each.tiling for each in configurations(card(), TALL) if each.tiling]
    assert tilings
    assert not any(each.streamed for each in tilings)


@pytest.mark.parametrize("code_dim", [1, 8, 33, 80, 129, 257, 320, 321, 400, 4096])
def test_every_tiling_covers_whole_slices_and_groups(code_dim):
    for (_, tiling), screen in screens_for(nvidia(), Sizes(2**20, code_dim, 2**14)).items():
        constants = screen.constants
        first = 16 * constants.get("first_depth_tiles", 0)
        assert screen.padded_dim >= code_dim
        assert (screen.padded_dim - first) % constants["slice_dim"] == 0
        assert not tiling or max(tiling.stage_tiles, 2) % constants["codes_per_key"] == 0


def test_parts_of_a_subgroup_rerank_only_where_their_lanes_stay_together():
    assert cut_up(nvidia(), TALL).rerank.variant == "cluster"
    assert cut_up(nvidia(MAXIMAL_RECONVERGENCE), TALL).rerank.variant == "subgroup"
    assert cut_up(nvidia(), TALL, crowded=True).rerank.variant == "subgroup"
