import numpy as np
import pytest

import laminae
from laminae import Activity

WIDTH = 4096
EVEN_CELLS = Activity.of([range(0, WIDTH, 2)] * 20, WIDTH)


def record_masks(name, **fields):
    """Return the fault's output as masks of shape (touches, steps, episodes, cells)."""
    fault = laminae.build(f"fault/{name}", width=WIDTH, **fields)
    fault.reset(range(20))
    touches = []
    for _ in range(2):
        fault.next_touch()
        touches.append([fault.apply(EVEN_CELLS).to_dense() for _ in range(2)])
    return np.array(touches)


@pytest.mark.parametrize(
    ("name", "fields", "kept", "added"),
    [
        ("none", {}, 1, 0),
        ("false_negative", {"probability": 0.3}, 0.7, 0),
        ("false_negative", {"probability": 1}, 0, 0),
        ("false_positive", {"probability": 0.05}, 1, 0.05),
        ("false_positive", {"probability": 1}, 1, 1),
        ("mixed", {"false_negative": 0.5, "false_positive": 0.2}, 0.5, 0.2),
    ],
)
def test_cells_flip_at_the_stated_rates(name, fields, kept, added):
    masks = record_masks(name, **fields)
    for observed, rate in ((masks[..., ::2], kept), (masks[..., 1::2], added)):
        assert abs(observed.mean() - rate) <= 4 * np.sqrt(rate * (1 - rate) / observed.size)


@pytest.mark.parametrize("name", ["false_negative", "false_positive"])
@pytest.mark.parametrize(
    ("duration", "expected"),
    [("step", [False] * 3), ("touch", [True, False, False]), ("test", [True] * 3)],
)
def test_faulty_cells_persist_for_duration(name, duration, expected):
    masks = record_masks(name, probability=0.5, duration=duration)
    later = masks[0, 1, 0], masks[1, 0, 0], masks[0, 0, 1]  # next step, next touch, next episode
    assert [np.array_equal(masks[0, 0, 0], other) for other in later] == expected
