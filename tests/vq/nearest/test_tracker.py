"""Assigning to codes that move. test_cooperative.py runs these again with cooperative matrices."""

import numpy as np
import pytest

from hostrt.testing.checks.vq_assign import assign_methods
from hostrt.testing.checks.vq_fit import vq_moving_codes
from hostrt.testing.references.vq_search import assert_nearest
from hostrt.vq.nearest import methods
from hostrt.vq.nearest.tracker import Tracker
from tests.scratch import buffer_of, watched
from tests.vq.samples import blobs, noise


def screened_rows(dev, tracker, codes, shifts):
    """How many rows the next call selects."""
    tensors = dev.tensor(codes), dev.tensor([*shifts, max(shifts)], np.float32)
    with watched(dev) as capture:
        tracker.assign(*tensors)
    panels, *words = buffer_of(dev, capture, "vq_select_rows", "selection")
    return panels * (128 if len(words) % 129 == 0 else 16)


class TestByEveryMethod:
    @pytest.mark.parametrize("scale", [1, 1e-20, 1e15])
    def test_any_scale(self, dev, scale):
        vq_moving_codes(dev, 701, 48, 45, scale)

    def test_codes_in_groups_and_rows_in_bands(self, dev, replanned, monkeypatch):
        monkeypatch.setattr(methods, "submission_work", lambda _: 256 * 300 * 18)
        vq_moving_codes(dev, 701, 2, 300)

    def test_rows_are_passed_over_until_the_codes_have_moved_far(self, dev):
        x, _, centers = blobs(1024, 12, 48)
        codes = centers.astype(np.float32)
        for method in assign_methods(dev)[1:]:
            tracker = Tracker(dev.tensor(x), 12, method)
            screened = [screened_rows(dev, tracker, codes, [shift] * 12) for shift in (0, 0, 1, 1, 100, 0)]
            assert screened == [1024, 1024, 0, 0, 1024, 0]

    def test_small_steps_add_up(self, dev):
        x, codes = np.zeros((300, 48), np.float32), 50 + noise(20, 48)
        x[:, 0], codes[:2] = np.linspace(0, 10, 300), 0
        codes[1, 0] = 30
        shifts = dev.tensor([0, 2, *[0] * 18, 2], np.float32)
        for tracker in [Tracker(dev.tensor(x), 20, method) for method in assign_methods(dev)[1:]]:
            for position in range(30, 0, -2):
                codes[1, 0] = position
                assert_nearest(x, codes, "l2", tracker.assign(dev.tensor(codes), shifts))

    def test_a_code_that_the_screen_left_out_is_found_when_it_comes_near(self, dev):
        x, codes = noise(300, 48), 3 * noise(20, 48, seed=1)
        for method in assign_methods(dev)[1:]:
            tracker, codes[7] = Tracker(dev.tensor(x), 20, method), 1e12
            for _ in range(3):
                assert 7 not in tracker.assign(dev.tensor(codes), dev.zeros(21)).numpy()
            codes[7] = 0
            assert (tracker.assign(dev.tensor(codes), dev.tensor(np.full(21, 1e13), np.float32)).numpy() == 7).all()
