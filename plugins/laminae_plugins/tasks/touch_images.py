"""The exhibit that shows the touches on an image in order, with the belief after each."""

import itertools
from collections.abc import Sequence

import numpy as np

from laminae import Array, Images, Object

NO_ANSWER = -1

_MAX_SHOWN_TOUCHES = 12
_MIN_TILE_WIDTH, _MAX_TILE_WIDTH = 30, 256  # pixels
_BAR_HEIGHT = 12  # pixels
_UNTOUCHED_CONTRAST = 0.2
_MAX_LISTED_ANSWERS = 5


class TouchTrace:
    """The touches of one episode.

    Attributes:
        locations: For every touch, the location under each sensor.
        beliefs: For the first few touches and the last, the belief in each class, from 0 to 1.
        answers: The class index after every touch, or `NO_ANSWER`.
    """

    def __init__(self) -> None:
        self.locations: list[Array] = []
        self.beliefs: list[Array] = []
        self.answers: list[int] = []

    def append(self, locations: Array, beliefs: Array, answer: int) -> None:
        """Record one touch."""
        self.locations.append(locations)
        self.beliefs[_MAX_SHOWN_TOUCHES - 1 :] = [beliefs.astype(np.float16)]
        self.answers.append(answer)


def create_touch_images(
    examples: Sequence[tuple[Object, TouchTrace]], class_names: Sequence[str]
) -> Images | None:
    """Draw a strip for each example, or return None unless the objects are images.

    An object is an image if its features are 2-D patches, and its coordinates the pixels at which
    they start.
    """
    if not all(_is_image(item) for item, _ in examples):
        return None
    names = [*class_names, "none"]  # NO_ANSWER is the last
    strips = {}
    for item, trace in examples:
        runs = [names[answer] for answer, _ in itertools.groupby(trace.answers)]
        if len(runs) > _MAX_LISTED_ANSWERS:
            runs[1 : 2 - _MAX_LISTED_ANSWERS] = ["..."]
        label = f"{item.name}, class {item.class_name}. Answers: {' → '.join(runs)}"
        strips[label] = _draw_touches(item, trace)
    touch_count = len(examples[0][1].answers)
    shown = f"1 to {touch_count}"
    if touch_count > _MAX_SHOWN_TOUCHES:
        shown = f"1 to {_MAX_SHOWN_TOUCHES - 1} and {touch_count}"
    return Images(f"Touches {shown}, with the belief in each class below", strips)


def _is_image(item: Object) -> bool:
    """Return whether `item` has 2-D patches at pixel coordinates that fit in a tile."""
    corners = item.coordinates
    return (
        len(item.feature_shape) == 2
        and corners is not None
        and corners.shape[1] == 2
        and bool(((corners == corners.round()) & (corners >= 0)).all())
        and corners.max() < _MAX_TILE_WIDTH
    )


def _draw_touches(item: Object, trace: TouchTrace) -> Array:
    """Return a tile for each shown touch: (tiles, height, width), with NaN for outlines.

    Untouched pixels are faint, the current patches are outlined, and a bar chart is below.
    """
    assert item.coordinates is not None
    corners, class_count = item.coordinates.astype(np.int64), len(trace.beliefs[0])
    image_shape = corners.max(axis=0) + item.feature_shape
    scale = -(-min(max(_MIN_TILE_WIDTH - 2, class_count), _MAX_TILE_WIDTH) // image_shape[1])
    height, width = np.multiply(item.feature_shape, scale)
    image = np.zeros(image_shape * scale)
    regions = [np.s_[y : y + height, x : x + width] for y, x in corners * scale]
    for region, patch in zip(regions, item.features, strict=True):
        image[region] = patch.clip(0, 1).repeat(scale, axis=0).repeat(scale, axis=1)

    contrast = np.full(image.shape, _UNTOUCHED_CONTRAST)
    tiles: list[Array] = []
    for touch, locations in enumerate(trace.locations):
        points = np.flatnonzero(np.isin(item.locations, locations))
        for point in points:
            contrast[regions[point]] = 1
        if touch < _MAX_SHOWN_TOUCHES - 1 or touch == len(trace.locations) - 1:
            tile = np.pad(image * contrast, 1)
            for y, x in corners[points] * scale:
                frame = tile[y : y + height + 2, x : x + width + 2]
                frame[[0, -1]] = frame[:, [0, -1]] = np.nan
            tiles.append(np.vstack([tile, _draw_bars(trace.beliefs[len(tiles)], tile.shape[1])]))
    return np.round(tiles, 2)


def _draw_bars(beliefs: Array, width: int) -> Array:
    """Return a bar chart of `beliefs`, with a faint track for each class: (height, width)."""
    classes = np.arange(width) * len(beliefs) // width
    is_filled = np.arange(_BAR_HEIGHT)[::-1, None] + 0.5 < beliefs[classes] * _BAR_HEIGHT
    bars = np.where(is_filled, 1, 0.12)
    if width >= 2 * len(beliefs):
        bars[:, np.diff(classes, append=len(beliefs)) > 0] = 0
    return bars
