"""Picking rows on the device."""

import numpy as np

from hostrt.compare import assert_matches
from hostrt.testing.checks.vq_codebook import pick
from hostrt.testing.references import vq_codebook as reference
from hostrt.vq.candidates import best_rows
from tests.vq.samples import noise


def test_equal_rows_count_once_and_ties_go_to_the_lower_row(dev):
    matrix, priorities = (
        np.float32([[0, 1], [-0.0, 1], [2, 2], [3, 3], [4, 4], [5, 5]]),
        np.float32([1, 7, 7, 0, 2, -1]),
    )
    assert pick(dev, matrix, priorities, 5, 5).numpy().tolist() == [1, 2, 4, -1, -1]
    assert pick(dev, matrix, priorities, 2, 3).numpy().tolist() == [1, 2, -1]
    assert pick(dev, matrix, priorities, 3, 3, matrix[2:4]).numpy().tolist() == [1, -1, 4]
    assert pick(dev, matrix[:0], priorities[:0], 2, 2).numpy().tolist() == [-1, -1]


def test_the_best_rows_come_back_with_their_priorities(dev):
    matrix, priorities = dev.tensor(np.float32([[1], [2], [2], [3]])), dev.tensor(np.float32([0.5, 4, 5, 0]))
    assert [each.tolist() for each in best_rows(matrix, priorities, 9)] == [[[2], [1]], [5, 0.5]]
    assert best_rows(matrix, priorities, 0).rows.shape == (0, 1)


def test_thousands_are_picked_from_millions(dev):
    rows = 2**21 + 5
    matrix, priorities = np.round(noise(rows, 1), 4), noise(rows, 1, seed=1)[:, 0]
    assert_matches(pick(dev, matrix, priorities, 3000, 4096), reference.picks(matrix, priorities, 3000, 4096))


def test_one_row_repeated_with_rising_priorities(dev):
    rows = 200_000
    picks = pick(dev, np.ones((rows, 3), np.float32), np.arange(rows, dtype=np.float32), 2, 2)
    assert picks.numpy().tolist() == [rows - 1, -1]


def test_the_widest_rows_may_differ_only_at_the_end(dev):
    matrix = np.zeros((600, 4096), np.float32)
    matrix[:, -1] = np.arange(600) // 2
    assert_matches(pick(dev, matrix, np.ones(600, np.float32), 300, 300), np.arange(0, 600, 2))
