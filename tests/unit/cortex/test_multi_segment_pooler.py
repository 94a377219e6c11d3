import numpy as np
import pytest

import laminae
from laminae import Activity

CELL_COUNT, WIDTH, CODE_SIZE = 200, 300, 40


def create_pooler(**settings):
    return laminae.build(
        "pooler/multi_segment", input_width=WIDTH, cell_count=CELL_COUNT, **settings
    )


@pytest.mark.parametrize("tolerance", [0, 0.14, 0.5])
def test_supported_cell_counts_match_brute_force(tolerance):
    rng, pooler = np.random.default_rng(0), create_pooler(tolerance=tolerance, threshold=30)
    stored, groups = rng.random((150, WIDTH)) < 0.3, rng.permutation(150) % 5
    for pattern, group in zip(stored, groups, strict=True):
        pooler.learn(np.arange(CODE_SIZE) + CODE_SIZE * group, np.flatnonzero(pattern))
    queries = rng.random((70, WIDTH)) < np.linspace(0, 0.4, 70)[:, None]
    supported = pooler.infer(Activity.from_dense(queries)).to_dense()

    overlaps = queries.astype(int) @ stored.T
    overlaps[overlaps < 30] = 0
    best = np.stack([overlaps[:, groups == group].max(axis=1) for group in range(5)], axis=1)
    highest = best.max(axis=1, keepdims=True)
    limits = tolerance * highest[..., None] * np.arange(CODE_SIZE)
    expected = ((highest - best)[..., None] * CODE_SIZE <= limits).sum(axis=2) * (best > 0)
    assert expected.max() == CODE_SIZE
    assert not expected[0].any()
    np.testing.assert_array_equal(supported.reshape(70, 5, CODE_SIZE).sum(axis=2), expected)


def test_patterns_of_one_cell_do_not_merge():
    pooler = create_pooler(threshold=15)
    pooler.learn([7], range(20))
    pooler.learn([7], range(20, 40))
    assert pooler.infer(range(20, 40)).tolist() == [7]
    assert not len(pooler.infer(range(10, 30)))


def test_repeated_steps_reinforce_one_segment():
    pooler = create_pooler(initial_permanence=0.35)
    pooler.learn([7], range(20))
    assert not len(pooler.infer(range(20)))
    for _ in range(2):
        pooler.learn([7], range(20))
    assert pooler.infer(range(20)).tolist() == [7]
    assert len(pooler.proximal.get_connections().indices) == 20
