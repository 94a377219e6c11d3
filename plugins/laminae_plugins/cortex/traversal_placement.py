"""The order of touches in Lewis et al. 2019."""

import numpy as np

from laminae import Array, Config, Placement


class TraversalPlacement(Placement[Config]):
    """Each sensor visits all points in a random order, repeatedly, and moves at every touch."""

    def place(self, points: int, sensors: int, touches: int, rng: np.random.Generator) -> Array:
        # In a traversal, the sensors follow one cyclic order from consecutive starting points.
        offsets = (np.arange(points)[:, None] + np.arange(sensors)) % points
        traversals = [rng.permutation(points)[offsets]]
        while len(traversals) * points < touches:
            traversal = rng.permutation(points)[offsets]
            if points == 1 or (traversal[0] != traversals[-1][-1]).all():
                traversals.append(traversal)
        return np.concatenate(traversals)[:touches]
