import numpy as np
import pytest

import laminae


@pytest.mark.parametrize(("points", "sensors"), [(2, 1), (3, 1), (10, 1), (2, 2), (5, 3), (4, 4)])
def test_every_sensor_traverses_all_points_and_always_moves(points, sensors):
    plan = laminae.build("placement/traversal").plan(points, sensors, 50 * points)
    traversals = np.sort(plan.reshape(50, points, sensors), axis=1)
    assert (traversals == np.arange(points)[:, None]).all()
    assert np.diff(plan, axis=0).all()
    assert np.diff(np.sort(plan, axis=1), axis=1).all()


def test_traversals_take_every_order():
    plan = laminae.build("placement/traversal").plan(3, 1, 300)
    assert len(np.unique(plan.reshape(100, 3), axis=0)) == 6


def test_shorter_plan_is_a_prefix():
    placement = laminae.build("placement/traversal")
    assert np.array_equal(placement.plan(10, 1, 13), placement.plan(10, 1, 40)[:13])


def test_single_point_is_repeated():
    assert laminae.build("placement/traversal").plan(1, 1, 3).tolist() == [[0]] * 3
