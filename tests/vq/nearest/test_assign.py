"""`vq.assign` against float64 brute force, by every method that the device can run.

test_cooperative.py runs those of TestByEveryMethod again, with cooperative matrices.
"""

import json
import os

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostrt import vq
from hostrt.compare import assert_matches
from hostrt.testing.checks.vq_assign import CASES as CHECK_CASES
from hostrt.testing.checks.vq_assign import assert_exact, assign_methods, awkward_data, vq_assign
from hostrt.testing.references.vq_search import assert_nearest
from hostrt.vq.nearest.assign import assign_by
from hostrt.vq.nearest.methods import Sizes, configurations
from hostrt.vq.nearest.passes import METRICS
from tests.environments import ROOT
from tests.scratch import buffer_of, watched
from tests.vq.samples import L2_UNLESS_EXHAUSTIVE, awkward, noise

CASES = {case["id"]: case for case in json.loads((ROOT / "tests" / "cases" / "vq_assign.json").read_text())}


def inputs_of(case):
    x = np.array(case["inputs"]["x"], np.float32).reshape(-1, case["params"]["code_dim"])
    codebook = np.array(case["inputs"]["codebook"], np.float32)
    return x, codebook if codebook.size else codebook.reshape(0, x.shape[1])


def shortlists(dev, method, x, codes, metric):
    """How many groups each row's shortlist has, and whether it has a bin or a column."""
    with watched(dev) as capture:
        assign_by(method, x, codes, metric, False)
    halves = buffer_of(dev, capture, "vq_assign", "shortlists").view(np.uint16).reshape(-1, 8)[: len(x)]
    kinds = halves[:, :7] >> 14
    return (kinds == 0).sum(axis=1), (kinds == 1).any(axis=1) | (halves[:, 7] != 0)


class TestByEveryMethod:
    @pytest.mark.parametrize("case", CASES.values(), ids=CASES)
    def test_case(self, dev, case):
        for method in (None, *assign_methods(dev)):
            if "error" in case:
                with pytest.raises(ValueError, match=case["error"]):
                    assign_by(method, *inputs_of(case), "l2", True)
                continue
            indices, distances = assign_by(method, *inputs_of(case), "l2", True)
            assert_matches(indices, case["expected"]["indices"])
            if "sq_distances" in case["expected"]:
                assert_matches(distances, case["expected"]["sq_distances"])

    @pytest.mark.parametrize("by_each", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
    def test_tiled_case(self, dev, by_each):
        case = CASES["assign_no_distance_matrix"]
        (x, codebook), size = inputs_of(case), case["params"]["scale_up"]
        # A CPU would take hours over both sizes at once, so it takes them one at a time.
        sizes = [(size["rows"], size["num_codes"])]
        if dev.info.kind == "software":
            sizes = [(size["rows"], len(codebook)), (2 * len(x), size["num_codes"])]
        for rows, num_codes in sizes:
            tiled = np.tile(x, (rows // len(x), 1)), np.tile(codebook, (num_codes // len(codebook), 1))
            expected = np.tile(case["expected"]["indices"], rows // len(x))
            for method in assign_methods(dev) if by_each else [None]:
                assert_matches(assign_by(method, *tiled, "l2", False), expected, name=str(method))

    def test_squares_beyond_float16(self, dev):
        case = CASES["assign_fp16_overflow"]
        for method in assign_methods(dev):
            indices, distances = assign_by(method, *(each.astype(np.float16) for each in inputs_of(case)), "l2", True)
            assert_matches(indices, case["expected"]["indices"])
            assert_matches(distances, case["expected"]["sq_distances"])

    @pytest.mark.parametrize("case", CHECK_CASES, ids=str)
    def test_builtin_check(self, dev, case):
        vq_assign(dev, *case)

    @pytest.mark.parametrize("metric", L2_UNLESS_EXHAUSTIVE)
    @settings(max_examples=40)
    @given(
        seed=st.integers(0, 2**32),
        code_dim=st.sampled_from([2, 12, 48]),
        num_codes=st.integers(1, 400),
        offset=st.sampled_from([0, 1, 100, 1e4, -1e6]),
        scale=st.sampled_from([1, 1e-3, 1e6, 1e-18, 1e19, 1e-30, 1e30, 1e-41]),
        row_scale=st.sampled_from([1, 1, 1e-5, 1e3, 1e7]),
        nudge=st.sampled_from([0, 1e-7, 1e-5, 1e-3, 1]),
        trouble=st.sets(st.sampled_from(["duplicates", "twins", "outliers", "zeros", "non-finite", "lattice"])),
    )
    def test_any_data(self, dev, metric, seed, code_dim, num_codes, offset, scale, row_scale, nudge, trouble):
        x, codebook = awkward(seed, (40, code_dim, num_codes), offset, scale, row_scale, nudge, trouble)
        assert_exact(dev, x, codebook, metric)

    @pytest.mark.parametrize("metric", ["l2", "dot"])
    def test_roundings_that_all_favour_the_wrong_code(self, dev, metric):
        # f16 rounds every value of code 20 away from the rows and half of code 21's towards them.
        step, codebook = 2.0**-10, np.zeros((64, 48), np.float32)
        codebook[20] = 1 + 0.49 * step
        codebook[21] = 1 + np.tile([0.51, 0.51, 0.51, -0.24], 12) * step
        x = np.full((16, 48), 1.5, np.float32)
        assert_exact(dev, x, codebook, metric)
        assert vq.assign(x, codebook, metric=metric).tolist() == [20] * 16
        assert vq.assign(x, codebook.astype(np.float16).astype(np.float32), metric=metric).tolist() == [21] * 16

    @pytest.mark.parametrize("metric", METRICS)
    def test_ties_between_different_codes(self, dev, metric):
        # Float32 sums of these permutations differ in their last bits.
        rng = np.random.default_rng(1)
        values = rng.integers(1, 2**20, 48).astype(np.float32)
        codebook = np.stack([rng.permutation(values) for _ in range(200)])
        x = np.repeat(np.float32([[1], [-77], [4099], [0]]), 48, axis=1)
        for method in assign_methods(dev):
            assert assign_by(method, x, codebook, metric, False).tolist() == [0, 0, 0, 0]

    def test_cosine_ignores_length_and_gives_zero_vectors_cos_0(self, dev):
        codebook = np.zeros((5, 4), np.float32)
        codebook[:, :2] = [[np.nan, 0], [3, 7], [0, 0], [33, 77], [0.375, 0.875]]
        x = np.zeros((4, 4), np.float32)
        x[:, :2] = [[6, 14], [1, 1], [-1, -1], [0, 0]]
        for method in assign_methods(dev):
            indices, distances = assign_by(method, x, codebook, "cosine", True)
            assert indices.tolist() == [1, 1, 2, 1]
            assert_matches(distances, [0, 1 - 10 / np.sqrt(116), 1, 1])

    @pytest.mark.parametrize("metric", METRICS)
    def test_no_finite_code(self, dev, metric):
        x = np.float32([[1, 2, 3, 4], [0, 0, 0, 0]])
        for method in assign_methods(dev):
            indices, distances = assign_by(method, x, np.full((20, 4), np.inf, np.float32), metric, True)
            assert indices.tolist() == [-1, -1]
            assert np.isnan(distances).all()

    def test_the_ends_of_float32(self, dev):
        huge, tiny = np.finfo(np.float32).max, np.finfo(np.float32).smallest_subnormal
        codebook = np.float32([[-huge, 0, 0, 0], [-huge / 2, 0, 0, 0], [huge, 5 * tiny, 0, 0], [huge, 2 * tiny, 0, 0]])
        x = np.float32([[huge, 3 * tiny, 0, 0], [huge, 4 * tiny, 0, 0], [0, huge, 0, 0]])
        for method in assign_methods(dev):
            indices, distances = assign_by(method, x, codebook, "l2", True)
            assert (indices.tolist(), distances.tolist()) == ([3, 2, 1], [0, 0, np.inf])

    @pytest.mark.parametrize("code_dim", [12, pytest.param(48, marks=pytest.mark.exhaustive)])
    def test_the_shortest_stages(self, dev, code_dim):
        # There are enough codes for groups.
        x, codebook = awkward_data(70, code_dim, 130 * code_dim, 9, "f32")
        methods = list(configurations(dev.info, Sizes(*x.shape, len(codebook))))[1:]
        method = min(methods, key=lambda each: each.tiling.stage_tiles if each.tiling else 9)
        assert_nearest(x, codebook, "l2", assign_by(method, x, codebook, "l2", False))

    def test_subnormal_float16(self, dev):
        assert_exact(dev, *((noise(count, 2, seed=count) * 1e-6).astype(np.float16) for count in (50, 70)), "l2")

    @pytest.mark.parametrize(
        ("metric", "change"),
        [
            ("l2", lambda x, codes: (x, codes)),
            ("l2", lambda x, codes: (x + 1000, codes + 1000)),
            ("l2", lambda x, codes: (x * 1e-20, codes * 1e-20)),
            ("l2", lambda x, codes: (x, codes * 1e-4)),
            ("l2", lambda x, codes: (x, np.where(np.arange(256)[:, None] % 10 == 4, 1e9 * codes, codes))),
            ("cosine", lambda x, codes: (x + 20, codes + 20)),
            ("dot", lambda x, codes: (x * 1e9, codes + 1000)),
        ],
        ids=["normal", "offset", "tiny", "small codes", "outlying codes", "cosine offset", "dot offset"],
    )
    def test_screens_leave_little_to_rerank(self, dev, metric, change):
        x, codes = map(dev.tensor, change(noise(256, 48, seed=1), noise(256, 48, seed=2)))
        for method in assign_methods(dev)[1:]:
            groups, is_long = shortlists(dev, method, x, codes, metric)
            assert np.mean((groups == 1) & ~is_long) > 0.8, method
            assert is_long.mean() < 0.03, method

    def test_a_tight_cluster_of_codes_leaves_little_to_rerank(self, dev):
        codes = noise(300, 256)
        codes[1::3] = codes[1] + 0.01 * noise(100, 256, seed=1)
        x = codes[1] + 0.1 * noise(256, 256, seed=2)
        assert_exact(dev, x[:32], codes, "l2")
        for method in assign_methods(dev, 256)[1:]:
            groups, is_long = shortlists(dev, method, dev.tensor(x), dev.tensor(codes), "l2")
            assert np.mean((groups == 1) & ~is_long) > 0.8, method

    def test_one_long_code_leaves_little_to_rerank_after_a_split_screen(self, dev):
        x, codes = noise(256, 512), 0.05 * noise(300, 512, seed=1)
        codes[7] *= 20
        for method in assign_methods(dev, 512)[1:]:
            groups, is_long = shortlists(dev, method, dev.tensor(x), dev.tensor(codes), "l2")
            assert method.splits == 1 or np.mean((groups == 1) & ~is_long) > 0.8, method


def test_a_large_problem_takes_the_expected_method(dev):
    vq.assign(noise(8192, 48), noise(256, 48, seed=1))
    (screen,) = (kernel.variant for kernel in dev.reached if kernel.name == "vq_assign_screen")
    assert screen == os.environ.get("EXPECTED_METHOD", assign_methods(dev)[1].method)


def test_a_small_problem_takes_one_pass(dev):
    x, codebook = dev.tensor(noise(256, 48)), dev.tensor(noise(256, 48, seed=1))
    dev.reached.clear()
    vq.assign(x, codebook)
    assert [kernel.name for kernel in dev.reached if kernel.domain == "ml"] == ["vq_assign_rerank"]


@pytest.mark.parametrize(
    ("backend", "code_dim", "num_codes"),
    [("kompute", 256, 8192), ("vulkan", 256, 8192), ("vulkan", 4096, 1300), ("vulkan", 4, 2**20)],
    indirect=["backend"],
    scope="session",
)
def test_long_screens_reach_the_last_code(dev, code_dim, num_codes):
    codebook = noise(num_codes, code_dim)
    targets = [num_codes - 1, 0, num_codes // 2 + 1]
    x = codebook[targets] + 1e-4 * noise(3, code_dim, seed=1)
    for method in assign_methods(dev):
        indices, distances = assign_by(method, x, codebook, "l2", True)
        assert indices.tolist() == targets
        assert_matches(distances, np.square(x - codebook[targets].astype(np.float64)).sum(axis=1), atol=0)


@pytest.mark.parametrize(("rows", "code_dim", "num_codes"), [(1, 256, 8192), (1, 4096, 1300), (130, 48, 500)])
def test_long_settling_reaches_the_last_code(dev, rows, code_dim, num_codes):
    # Only wide arithmetic can tell these codes apart, and the screens rule none out.
    codebook = np.ones((num_codes, code_dim), np.float32)
    codebook[-1, -1] -= 2**-17
    for method in assign_methods(dev):
        indices = assign_by(method, np.zeros((rows, code_dim), np.float32), codebook, "l2", False)
        assert indices.tolist() == [num_codes - 1] * rows


def test_formats_may_differ(dev):
    assert_exact(dev, noise(50, 12).astype(ml_dtypes.bfloat16), noise(70, 12, seed=1), "l2")


class TestTheJudge:
    X, CODEBOOK = np.float32([[0, 0], [np.nan, 0]]), np.float32([[1, 1e-3], [1, 0], [0, 1], [np.inf, 0]])

    def test_accepts_the_right_answer(self):
        assert_nearest(self.X, self.CODEBOOK, "l2", [1, -1], [1, np.nan])

    @pytest.mark.parametrize(
        ("indices", "distances"),
        [
            ([0, -1], None),
            ([2, -1], None),
            ([3, -1], None),
            ([4, -1], None),
            ([1, 0], None),
            ([1, -1], [1.001, np.nan]),
        ],
    )
    def test_refuses_a_wrong_one(self, indices, distances):
        with pytest.raises(AssertionError):
            assert_nearest(self.X, self.CODEBOOK, "l2", indices, distances)
