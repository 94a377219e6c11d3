"""The geometry of the grid-cell modules of Lewis et al. 2019: phases, bumps and movement.

A phase is a point on a module's unit torus. With w cells on an axis, cell (i, j) of module m has
the phase ((i + 0.5) / w, (j + 0.5) / w) and the index (m * w + i) * w + j.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from laminae import Activity, Array, kernel

# Lengths are in units of the spacing between cells.
BUMP_SIGMA = 0.18172 * 6
ACTIVATION_RADIUS = 2 / math.sqrt(3)
STENCIL_RADIUS = 6  # beyond it, a bump's excitation is below 2e-6
MIN_WEIGHT = 1e-6
MAX_WEIGHT = 20.0  # finite, so that a product with 0 is 0
MAX_RUN_GAP = 48  # the longest gap between two bumps that one vectorized loop spans


@dataclass(frozen=True)
class GridModules:
    """Modules of one scale, whose orientations evenly divide 60 degrees.

    Attributes:
        module_count: The number of modules.
        cells_per_axis: The number of cells on each axis of a module.
        scale: The period of a module, in the units of displacements.
    """

    module_count: int
    cells_per_axis: int
    scale: float

    @property
    def width(self) -> int:
        """The number of cells in all modules."""
        return self.module_count * self.cells_per_axis**2

    def compute_phase_shifts(self, displacement: Array) -> Array:
        """Return the change of each module's phase for a displacement (2,): (modules, 2)."""
        shifts: Array = _compute_transforms(self) @ displacement % 1
        return shifts

    def find_nearest_cells(self, phases: Array) -> Array:
        """Return the cell that a bump at `phases` (modules, 2) excites most: int32 (modules,)."""
        return _find_nearest_cells(phases, self.cells_per_axis)

    def move_bumps(self, bumps: Activity, displacements: Array) -> Activity:
        """Move bumps that are centered on cells, and return the cells that they then activate.

        Bumps with excitations g combine as 1 - prod(1 - g). That is a sum in -log(1 - g), so the
        movement is one convolution of each module with a stencil.

        Args:
            bumps: The cell at the center of each bump.
            displacements: The movement in each episode: finite floats (episodes, 2).
        """
        if not len(bumps.indices):
            return bumps
        stencils = [_create_stencil(self, x, y) for x, y in displacements.tolist()]
        origins, weights = map(np.array, zip(*stencils, strict=True))
        threshold = float(_compute_weights(np.array(ACTIVATION_RADIUS**2)))
        starts, cells = _convolve_bumps(
            bumps.starts, bumps.indices, origins, weights, self.cells_per_axis, threshold
        )
        return Activity(self.width, starts, cells)


@functools.lru_cache(maxsize=16)
def _compute_transforms(modules: GridModules) -> Array:
    """Return each module's matrix from displacements to phases: (modules, 2, 2)."""
    orientations = (np.arange(modules.module_count) + 0.5) / modules.module_count
    angles = np.radians(60) * (orientations[:, None] + [0, 1])
    return np.linalg.inv(modules.scale * np.stack([np.cos(angles), np.sin(angles)], axis=1))


@kernel(forceinline=True)
def _compute_squared_length(first: float, second: float) -> float:
    """Return the squared length of a vector whose two axes are 60 degrees apart."""
    return first * (first + second) + second * second


def _compute_weights(squared_distances: Array) -> Array:
    """Return -log(1 - g), where g is the excitation by a bump at each distance."""
    excitations = np.exp(squared_distances / (-2 * BUMP_SIGMA**2))
    weights: Array = -np.log1p(-np.minimum(excitations, -math.expm1(-MAX_WEIGHT)))
    return weights


@functools.lru_cache(maxsize=256)  # objects on a grid have few distinct displacements
def _create_stencil(modules: GridModules, x: float, y: float) -> tuple[Array, Array]:
    """Return the effect of a bump on cell (0, 0) of each module after the displacement (x, y).

    Returns:
        The row and column of the stencil's first cell, int64 (modules, 2), and the weight of each
        of its cells, float32 (modules, n, n).
    """
    size = modules.cells_per_axis
    stencil_size = min(size, 2 * STENCIL_RADIUS + 1)
    centers = modules.compute_phase_shifts(np.array([x, y])) * size
    origins = np.rint(centers).astype(np.int64) - stencil_size // 2
    offsets = (np.arange(stencil_size) + (origins - centers)[:, :, None]) % size
    squared_distances = _compute_torus_distances(offsets, size)
    return origins % size, _compute_weights(squared_distances).astype(np.float32)


@kernel
def _compute_torus_distances(offsets: Array, size: int) -> Array:
    """Return the squared length, over all wrap-arounds, of each pair of offsets in [0, size].

    `offsets` has the row and column offsets (modules, 2, n). The result is (modules, n, n).
    """
    module_count, _, count = offsets.shape
    distances = np.empty((module_count, count, count))
    for module in range(module_count):
        for row in range(count):
            for column in range(count):
                x, y = offsets[module, 0, row], offsets[module, 1, column]
                distances[module, row, column] = min(
                    _compute_squared_length(x, y),
                    _compute_squared_length(x - size, y),
                    _compute_squared_length(x, y - size),
                    _compute_squared_length(x - size, y - size),
                )
    return distances


@kernel
def _find_nearest_cells(phases: Array, size: int) -> Array:
    """Return the index of the cell nearest to each module's phase: one of four around it."""
    cells = np.empty(len(phases), np.int32)
    for module in range(len(phases)):
        x, y, min_length = phases[module, 0] * size - 0.5, phases[module, 1] * size - 0.5, np.inf
        for row in range(math.floor(x), math.floor(x) + 2):
            for column in range(math.floor(y), math.floor(y) + 2):
                length = _compute_squared_length(row - x, column - y)
                if length < min_length:
                    min_length = length
                    cells[module] = (module * size + row % size) * size + column % size
    return cells


@kernel
def _convolve_bumps(
    starts: Array, bumps: Array, origins: Array, weights: Array, size: int, threshold: float
) -> tuple[Array, Array]:
    """Return the starts and indices of the cells whose summed weight reaches `threshold`."""
    episode_count, module_count, stencil_size = weights.shape[:3]
    # A module is convolved as one flat array, padded so that no stencil wraps around.
    stride, cell_count = size + stencil_size - 1, size * size
    mask, sums = np.zeros(size * stride, np.float32), np.zeros(stride * stride, np.float32)
    totals, is_row_used = np.zeros((size, size), np.float32), np.zeros(size, np.bool_)
    positions = np.empty(cell_count, np.int64)
    out_starts, out_count = np.zeros(len(starts), np.int32), 0
    out_size = min(len(bumps) * stencil_size**2, episode_count * module_count * cell_count)
    out_cells = np.empty(out_size + 1, np.int32)
    for episode in range(episode_count):
        index = starts[episode]
        for module in range(module_count):
            first_cell, bump_count = module * cell_count, 0
            while index < starts[episode + 1] and bumps[index] < first_cell + cell_count:
                cell = np.uint32(bumps[index] - first_cell)
                positions[bump_count] = cell + cell // np.uint32(size) * (stride - size)
                index, bump_count = index + 1, bump_count + 1
            if bump_count == 0:
                continue
            _add_stencils(positions[:bump_count], weights[episode, module], stride, mask, sums)

            # Fold the padding onto the torus, and shift by the stencil's origin.
            first_row, last_row = positions[0] // stride, positions[bump_count - 1] // stride
            for padded_row in range(first_row, last_row + stencil_size):
                row = (padded_row + origins[episode, module, 0]) % size
                is_row_used[row] = True
                remainder = sums[padded_row * stride : (padded_row + 1) * stride]
                first_column = origins[episode, module, 1]
                while len(remainder):
                    target = totals[row, first_column:]
                    for k in range(min(len(target), len(remainder))):
                        target[k] += remainder[k]
                        remainder[k] = 0
                    remainder, first_column = remainder[len(target) :], 0

            for row in range(size):
                if is_row_used[row]:
                    is_row_used[row] = False
                    for column in range(size):
                        out_cells[np.uint64(out_count)] = first_cell + row * size + column
                        out_count += totals[row, column] >= threshold
                        totals[row, column] = 0
        out_starts[episode + 1] = out_count
    return out_starts, out_cells[:out_count]


@kernel
def _add_stencils(positions: Array, stencil: Array, stride: int, mask: Array, sums: Array) -> None:
    """Add `stencil` to the flat image `sums` at each of the ascending `positions`.

    Nearby positions are processed as one run, so the cost is bounded however many there are.
    `mask` is a work buffer that is all zeros between calls.
    """
    run_start = positions[0]
    for index, position in enumerate(positions):
        mask[position] = 1
        if index + 1 < len(positions) and positions[index + 1] - position <= MAX_RUN_GAP:
            continue
        run = mask[run_start : position + 1]
        for row in range(len(stencil)):
            for column in range(len(stencil)):
                weight, offset = stencil[row, column], np.uint64(run_start + row * stride + column)
                if weight >= MIN_WEIGHT:
                    for k in range(len(run)):
                        sums[offset + np.uint64(k)] += weight * run[k]
        run[:] = 0
        if index + 1 < len(positions):
            run_start = positions[index + 1]
