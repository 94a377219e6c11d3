"""Drives the original notebook's classes. This runs under Python 2.7, beside the notebook."""

import json
import random
import sys
import timeit

import notebook

SELECTORS = {
    "standard": notebook.ActiveCellSelector,
    "fault_tolerant": notebook.FaultTolerantActiveCellSelector,
}


def iter_greedy_placements(sensors, points):
    """The placement that the notebook imports and does not show."""
    total_counts, counts_by_sensor = [0] * points, [[0] * points for _ in range(sensors)]
    while True:
        free = sorted(range(points), key=lambda p: (total_counts[p], random.random()))[:sensors]
        placed = [0] * sensors
        for sensor in random.sample(range(sensors), sensors):
            placed[sensor] = point = min(
                (counts_by_sensor[sensor][p], random.random(), p) for p in free
            )[2]
            free.remove(point)
            total_counts[point] += 1
            counts_by_sensor[sensor][point] += 1
        yield placed


notebook.greedySensorPositions = iter_greedy_placements


def compute_success_rate(
    selector, columns, sample_size, probability, objects=10, locations=10, features=3
):
    objects = notebook.createRandomObjectDescriptions(objects, locations, range(features))
    tests = notebook.doExperiment(
        columns, sample_size, objects, probability, 6, SELECTORS[selector]
    )
    return sum(correct >= 30 and incorrect <= 10 for correct, incorrect in tests) / float(
        len(tests)
    )


def compute_success_rates(repeats, *setting):
    return [compute_success_rate(*setting) for _ in range(repeats)]


def compute_curve(*setting):
    """Return one of the sixteen curves of the four figures."""
    return [compute_success_rate(*(setting + (p / 20.0,))) for p in range(21)]  # noqa: RUF005


def time_steps(objects):
    """Return the seconds per learning and inference step of a column with two lateral inputs."""
    pooler = notebook.FeedforwardPooler(8192)
    selector = notebook.FaultTolerantActiveCellSelector(lateralInputWidths=[4096] * 2)
    start_time = timeit.default_timer()
    for code, lateral, touches in objects:
        selector.declareObject(code)
        for touch in touches:
            pooler.learn(code, touch)
            selector.learn(lateral)
    learned = timeit.default_timer()
    for _, lateral, touches in objects:
        selector.reset()
        for touch in touches:
            selector.infer(pooler.infer(touch), lateral)
    steps = sum(len(touches) for _, _, touches in objects)
    return (learned - start_time) / steps, (timeit.default_timer() - learned) / steps


def time_steps_from_file(path):
    with open(path) as file:  # noqa: PTH123
        objects = json.load(file)
    return min(time_steps(objects) for _ in range(3))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
