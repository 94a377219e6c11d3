import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import laminae
from laminae import Activity, UserError

WIDTH = 50
cell_lists = st.lists(st.integers(0, WIDTH - 1), max_size=80)
cell_list_pairs = st.lists(st.tuples(cell_lists, cell_lists), max_size=5)


def to_sets(activity):
    return [set(row.tolist()) for row in activity]


@given(cell_lists)
def test_of_ignores_order_duplicates_and_container_type(active):
    series = pd.Series(active, index=range(100, 100 + len(active)))
    for form in (active, set(active), np.array(active, np.uint8), iter(active[::-1]), series):
        assert Activity.of([form], WIDTH)[0].tolist() == sorted(set(active))


@given(cell_list_pairs)
def test_union_and_intersection_agree_with_sets(rows):
    a, b = (Activity.of([row[side] for row in rows], WIDTH) for side in (0, 1))
    assert to_sets(a | b) == [set(x) | set(y) for x, y in rows]
    assert to_sets(a & b) == [set(x) & set(y) for x, y in rows]
    assert Activity.from_dense(a.to_dense()) == a
    assert to_sets(Activity.stack([a, b])) == to_sets(a) + to_sets(b)


def test_compute_unions_returns_one_union_per_selection_row():
    rows = Activity.of([[1, 2], [2, 3], [9]], WIDTH)
    assert to_sets(rows.compute_unions([[1, 1, 0], [0, 0, 0]])) == [{1, 2, 3}, set()]


@pytest.mark.parametrize(
    "invalid",
    [
        *([-1], [WIDTH], [2**32], [2**70], [1.5], [True], [[1]], ["a"], [[1], [2, 3]], 3, "12"),
        np.array([2**63 + 5], np.uint64),
        np.arange(WIDTH) % 2,
        [1] + [0] * (WIDTH - 1),
        np.ma.array([1, 2], mask=[False, True]),
        pd.DataFrame([[7, 8]]),
        pd.Series([1, None], dtype="Int64"),
        sparse.csr_array(np.eye(1, WIDTH, dtype=int)),
    ],
)
def test_invalid_indices_are_refused_by_every_method(invalid):
    pooler = laminae.build("pooler/feedforward", input_width=WIDTH, cell_count=WIDTH)
    selector = laminae.build("selector/standard", cell_count=WIDTH, lateral_widths=[WIDTH])
    for call in (
        lambda: pooler.infer(invalid),
        lambda: pooler.learn(invalid, [1]),
        lambda: pooler.learn([1], invalid),
        lambda: selector.declare(invalid),
        lambda: selector.learn([invalid]),
        lambda: selector.infer(invalid, [[]]),
        lambda: selector.infer([], [invalid]),
    ):
        with pytest.raises(UserError):
            call()


@pytest.mark.parametrize(
    ("starts", "indices"),
    [
        ([0, 2], [3, 3]),
        ([0, 2], [4, 1]),
        ([0, 1], [WIDTH]),
        ([0, 3], [1]),
        ([0, 2, 1], [1]),
        ([], []),
    ],
)
def test_constructor_refuses_malformed_arrays(starts, indices):
    with pytest.raises(UserError):
        Activity(WIDTH, np.array(starts, np.int32), np.array(indices, np.int32))


def test_selector_refuses_batch_of_wrong_size_or_width():
    selector = laminae.build("selector/standard", cell_count=WIDTH)
    with pytest.raises(UserError, match=r"reset\(range\(2\)\)"):
        selector.infer(Activity.silent(2, WIDTH))
    with pytest.raises(UserError, match="expected width 50"):
        selector.infer(Activity.silent(1, WIDTH + 1))


@pytest.mark.parametrize("convert", [list, np.array, pd.DataFrame, sparse.csr_matrix, iter])
def test_from_dense_accepts_common_matrix_types(convert):
    assert to_sets(Activity.from_dense(convert([[0, 1, 1], [0, 0, 0]]))) == [{1, 2}, set()]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Activity.from_dense([0, 1]), r"mask .* shape \(2,\)"),
        (lambda: Activity.from_dense([[0.3]]), "mask has the value 0.3"),
        (lambda: Activity.from_dense([[np.nan]]), "mask has the value nan"),
        (lambda: Activity.silent(-1, 5), "episodes=-1"),
        (lambda: Activity.silent(1, 2.5), "width=2.5"),
        (lambda: Activity.of([[0]], True), "width=True"),
        (lambda: Activity.of([1, 2], 5), r"episodes\[i\]"),
        (lambda: Activity.stack([]), r"batches=\[\]"),
        (lambda: Activity.stack([Activity.silent(1, 2), Activity.silent(1, 3)]), "same width"),
        (lambda: Activity.of([[3, 4]], 5).where(np.array([3, 4])), r"keep=\[3, 4\]"),
        (lambda: Activity.silent(1, 5).merge([1]), r"other=\[1\]"),
    ],
)
def test_invalid_argument_is_named_in_error(call, message):
    with pytest.raises(UserError, match=message):
        call()


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value, 4))]
)
def test_activity_is_immutable(duplicate):
    indices = np.array([1, 2], np.int32)
    activity = duplicate(Activity(WIDTH, np.array([0, 2], np.int32), indices))
    indices[0] = 0
    for array in (activity.starts, activity.indices, activity[0], (activity | activity).indices):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 9
    with pytest.raises(AttributeError, match="immutable"):
        activity.indices = indices
    assert to_sets(activity) == [{1, 2}]


@pytest.mark.parametrize("code_count", [0, 1, 130])
def test_overlap_counter_equals_matrix_product(code_count):
    rng = np.random.default_rng(0)
    codes, active = rng.random((code_count, WIDTH)) < 0.04, rng.random((9, WIDTH)) < 0.5
    overlaps = Activity.from_dense(codes).create_overlap_counter()(Activity.from_dense(active))
    assert overlaps.dtype == np.int32
    assert np.array_equal(overlaps, active.astype(int) @ codes.T)
