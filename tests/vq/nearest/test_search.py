"""`vq.search` against float64 brute force, by every method that the device can run.

test_cooperative.py runs those of TestByEveryMethod again, with cooperative matrices.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostrt import vq
from hostrt.compare import assert_matches
from hostrt.testing.checks import vq_search as checks
from hostrt.testing.checks.vq_search import assert_exact, search_methods
from hostrt.testing.references.vq_search import assert_neighbours, distance_matrix
from hostrt.vq.nearest.methods import Sizes
from hostrt.vq.nearest.passes import METRICS
from hostrt.vq.nearest.search import search_by
from hostrt.vq.nearest.search_methods import cut_up
from hostrt.vq.nearest.search_passes import Request
from tests.scratch import buffer_of, watched
from tests.vq.samples import L2_UNLESS_EXHAUSTIVE, awkward, noise


def by_every_method(dev, queries, base, k, metric="l2"):
    for method in search_methods(dev, base.shape[1], len(base), k):
        yield search_by(Request("search", k, metric, method), queries, base)


class TestByEveryMethod:
    @pytest.mark.parametrize("case", checks.CASES, ids=str)
    def test_builtin_check(self, dev, case):
        checks.vq_search(dev, *case)

    @pytest.mark.parametrize("metric", L2_UNLESS_EXHAUSTIVE)
    @settings(max_examples=15)
    @given(
        seed=st.integers(0, 2**32),
        base_rows=st.integers(1, 700),
        k=st.sampled_from([1, 2, 5, 20, 128]),
        offset=st.sampled_from([0, 1, 100, 1e4, -1e6]),
        scale=st.sampled_from([1, 1e-3, 1e6, 1e-18, 1e19, 1e-30, 1e30, 1e-41]),
        query_scale=st.sampled_from([1, 1, 1e-5, 1e3, 1e7]),
        nudge=st.sampled_from([0, 1e-7, 1e-5, 1e-3, 1]),
        trouble=st.sets(st.sampled_from(["duplicates", "twins", "outliers", "zeros", "non-finite", "lattice"])),
    )
    def test_any_data(self, dev, metric, seed, base_rows, k, offset, scale, query_scale, nudge, trouble):
        queries, base = awkward(seed, (8, 52, base_rows), offset, scale, query_scale, nudge, trouble)
        assert_exact(dev, queries, base, k, metric)

    def test_roundings_that_all_favour_the_wrong_rows(self, dev):
        # f16 rounds every value of rows 20 to 22 away from the queries, and most of rows 23 to 25 towards them.
        step, base = 2.0**-10, np.zeros((256, 52), np.float32)
        base[20:23] = 1 + 0.49 * step
        base[23:26] = 1 + np.tile([0.51, 0.51, 0.51, -0.24], 13) * step
        queries = np.full((2, 52), 1.5, np.float32)
        for _, indices in by_every_method(dev, queries, base, 3):
            assert indices.tolist() == [[20, 21, 22]] * 2
        assert vq.search(queries, base.astype(np.float16).astype(np.float32), 3)[1].tolist() == [[23, 24, 25]] * 2

    @pytest.mark.parametrize("metric", METRICS)
    def test_ties_between_different_rows(self, dev, metric):
        # Float32 sums of these permutations differ in their last bits.
        rng = np.random.default_rng(1)
        values = rng.integers(1, 2**20, 52).astype(np.float32)
        base = np.stack([rng.permutation(values) for _ in range(600)])
        queries = np.repeat(np.float32([[1], [-77], [4099], [0]]), 52, axis=1)
        for _, indices in by_every_method(dev, queries, base, 9, metric):
            assert indices.tolist() == [list(range(9))] * 4

    def test_neighbours_that_share_a_bin(self, dev):
        base = noise(2048, 52)
        base[3 : 16 * 12 : 16] = 1e-2 * noise(12, 52, seed=1)
        assert_exact(dev, 1e-2 * noise(3, 52, seed=2), base, 10, "l2")

    def test_the_ends_of_float32(self, dev):
        huge, tiny = np.finfo(np.float32).max, np.finfo(np.float32).smallest_subnormal
        base, queries = np.zeros((900, 52), np.float32), np.zeros((1, 52), np.float32)
        base[:, 0], base[:, 1], queries[0, :2] = huge, np.arange(900, 0, -1) * tiny, (huge, 3 * tiny)
        for distances, indices in by_every_method(dev, queries, base, 3):
            assert (indices.tolist(), distances.tolist()) == ([[897, 896, 898]], [[0, 0, 0]])
        base[:, 0] = np.linspace(huge / 2, huge, 900)
        for distances, indices in by_every_method(dev, queries, base, 2, "dot"):
            assert (indices.tolist(), distances.tolist()) == ([[899, 898]], [[-np.inf] * 2])

    @pytest.mark.parametrize("metric", METRICS)
    def test_screens_leave_few_candidates(self, dev, metric):
        queries, base = dev.tensor(noise(16, 52, seed=1) + 2), dev.tensor(noise(8192, 52) + 2)
        for method in (each for each in search_methods(dev, 52, 8192, 20)[2::2] if not each.sweep):
            with watched(dev) as capture:
                search_by(Request("search", 20, metric, method), queries, base)
            words = buffer_of(dev, capture, "vq_search_candidates", "candidates")
            screen = cut_up(dev.info, Sizes(16, 52, 8192), 20, method).screen
            groups, bins = words[: 16 * (screen.splits * screen.columns + 2)].reshape(16, -1)[:, :2].T
            assert (groups + bins >= 20).all()
            assert groups.mean() < 25, method
            assert bins.mean() < 2, method

    @pytest.mark.parametrize(("metric", "offset"), [("l2", 1000), ("cosine", 0), ("dot", 0)])
    def test_a_sweeps_keys_lie_just_below_the_distances(self, dev, metric, offset):
        queries, base = noise(5, 52, seed=1) + offset, noise(3000, 52) + offset
        base[::7, 3], base[1::70] = np.nan, 0
        exact = distance_matrix(queries, base, metric)
        for method in (each for each in search_methods(dev, 52, 3000, 5) if each.sweep):
            with watched(dev) as capture:
                search_by(Request("search", 5, metric, method), dev.tensor(queries), dev.tensor(base))
            columns, part_rows = method.sweep.dealing(3000, method.bins).values()
            padded = np.pad(exact, ((0, 0), (0, -3000 % part_rows)), constant_values=np.inf)
            least = padded.reshape(5, -1, part_rows // columns, columns).min(axis=2).ravel()
            words = buffer_of(dev, capture, method.sweep.kernel.name, "keys")[: 2 * len(least) : 2]
            words = (words & ~np.uint32(2 ** (part_rows // columns - 1).bit_length() - 1))[least < 1e6]
            slack = least[least < 1e6] - np.where(words >> 31, words ^ 2**31, ~words).view(np.float32)
            assert not (slack < 0).any(), method
            assert np.mean(slack < (0.003 if metric == "cosine" else 0.3)) > 0.7, method


@pytest.mark.parametrize("metric", METRICS)
def test_the_nearest_is_what_assign_gives(dev, metric):
    queries, base = noise(200, 52, seed=1).round(), noise(600, 52).round()
    queries[3], queries[4, 0], base[0, 0], base[300:] = 0, np.nan, np.inf, base[:300]
    distances, indices = vq.search(queries, base, 1, metric=metric)
    expected = vq.assign(queries, base, metric=metric, return_distances=True)
    assert_matches(indices[:, 0], expected[0])
    assert_matches(distances[:, 0], expected[1])
    assert "vq_assign_screen" in {kernel.name for kernel in dev.reached}


@pytest.mark.parametrize(("code_dim", "base_rows", "k"), [(52, 30_000, 1024), (4096, 2100, 2)])
def test_long_selections_reach_the_last_row(dev, code_dim, base_rows, k):
    # Each row is nearer than all before it, by 2^-28 of its distance, which no estimate can tell.
    base = np.ones((base_rows, code_dim), np.float32)
    base[:, -1] = np.sqrt(np.arange(base_rows, 0, -1) * code_dim * 2.0**-28)
    for _, indices in by_every_method(dev, np.zeros((1, code_dim), np.float32), base, k):
        assert indices.tolist() == [list(range(base_rows - 1, base_rows - 1 - k, -1))]


class TestTheJudge:
    QUERIES, BASE = np.float32([[0, 0], [np.nan, 0]]), np.float32([[1, 1e-3], [1, 0], [0, 1], [np.inf, 0], [-1, 0]])

    def judge(self, distances, indices):
        k = len(indices)
        assert_neighbours(self.QUERIES, self.BASE, k, "l2", [distances, [np.nan] * k], [indices, [-1] * k])

    def test_accepts_the_right_answer(self):
        self.judge([1, 1, 1, 1.000001, np.nan, np.nan], [1, 2, 4, 0, -1, -1])

    @pytest.mark.parametrize("indices", [[2, 1], [1, 4], [1, 1], [1, 0], [1, 3], [1, -1], [1, 5]])
    def test_refuses_wrong_indices(self, indices):
        with pytest.raises(AssertionError):
            self.judge([1, 1], indices)

    @pytest.mark.parametrize("distances", [[1, 1.001], [1, np.nan], [1.000001, 1]])
    def test_refuses_wrong_distances(self, distances):
        with pytest.raises(AssertionError):
            self.judge(distances, [1, 2])
