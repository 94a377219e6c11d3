"""Worlds of labelled images. An image is an object, whose features are patches on a grid."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field
lazy from sklearn.datasets import load_digits

from laminae import Array, Config, Dataset, InputFile, Object, ObjectWorld, SplitName, UserError
from laminae_plugins.worlds.tables.columns import TableConfig
lazy from laminae_plugins.worlds.tables.numeric import NumericTable, read_split_tables

MAX_FEATURE_VALUES = 2**28

_PATCH_FRACTION = 3 / 7  # of each side of the image: 12 of 28 pixels
_Size = Annotated[int, Field(ge=1)]


class LabelledImages(NamedTuple):
    """The images of one source.

    Attributes:
        pixels: Finite numbers of shape (images, height, width).
        labels: The class of each image, as integers or text: (images,).
    """

    pixels: Array
    labels: Array


class ImageWorldConfig(Config):
    """The selection of images, and their division into patches."""

    examples_per_class: _Size | None = Field(
        None, description="Maximum training images of a class, drawn at random. Default: all."
    )
    test_share: float = Field(
        0.2, gt=0, lt=1, description="Fraction of each class held out, if there is no test file."
    )
    valid_share: float = Field(
        0.0, ge=0, lt=1, description="Fraction of each class held out, if there is no valid file."
    )
    grid_size: _Size = Field(5, description="Maximum number of patches along each side.")
    patch_size: _Size | None = Field(
        None, description="Side of a patch, in pixels. Default: 3/7 of each side of the image."
    )
    max_size: _Size = Field(
        32, description="Images with a longer side are reduced by averaging blocks of pixels."
    )


class ImageWorld[C: ImageWorldConfig](ObjectWorld[C]):
    """Labelled images as objects. A subclass writes `load_images`.

    A location is the index of a patch in the grid, row by row, and its coordinates are the row
    and column of its first pixel. Pixels are scaled so that the training images span 0 to 1.
    The held-out test objects are the test images.
    """

    @abstractmethod
    def load_images(self) -> Mapping[str, LabelledImages]:
        """Return the images of "train", and of "valid" and "test" where those are given."""

    def setup(self) -> None:
        sources = self.load_images()
        rows = self._select_rows(sources)
        splits = {split: sources.get(split, sources["train"]) for split in rows}
        self._validate_classes({split: splits[split].labels[rows[split]] for split in rows})
        pixels = {
            split: _reduce_images(splits[split].pixels[rows[split]], self.config.max_size)
            for split in rows
        }
        low, high = pixels["train"].min(), pixels["train"].max()
        if low == high:
            raise UserError(f"Every training pixel of {self.label} is {low:g}; expected images.")
        self._patch_shape, corners = self._create_grid(pixels["train"].shape[1:])
        value_count = sum(map(len, rows.values())) * len(corners) * math.prod(self._patch_shape)
        if value_count > MAX_FEATURE_VALUES:
            raise UserError(
                f"The patches of {self.label} have {value_count:,} values; the limit is "
                f"{MAX_FEATURE_VALUES:,}. Lower {self.key}.examples_per_class."
            )
        self._objects: dict[str, tuple[Object, ...]] = {}
        for split, images in pixels.items():
            windows = sliding_window_view((images - low) / (high - low), self._patch_shape, (1, 2))
            self._objects[split] = tuple(
                Object(
                    f"{split} image {row}",
                    np.arange(len(corners)),
                    image_windows[*corners.T],
                    class_name=str(splits[split].labels[row]),
                    coordinates=corners,
                )
                for row, image_windows in zip(rows[split], windows, strict=True)
            )

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self._patch_shape

    def objects(self) -> Sequence[Object]:
        return self._objects["train"]

    def create_test_objects(self, kind: str) -> Sequence[Object]:
        return self._objects["test"] if kind == "held_out" else ()

    def create_dataset(self, split: SplitName) -> Dataset:
        """Return the images of `split`, with their class names as labels."""
        objects = self._objects[split]
        return Dataset(objects, np.array([item.class_name for item in objects], np.str_))

    def _select_rows(self, sources: Mapping[str, LabelledImages]) -> dict[str, Array]:
        """Return each split's rows in its own source, or else in the training source."""
        config, labels = self.config, sources["train"].labels
        rows = {split: np.arange(len(images.labels)) for split, images in sources.items()}
        order = self.seed.child("split").generator().permutation(len(labels))
        assigned_splits = np.full(len(labels), "", "U5")
        for label in np.unique(labels):
            members = order[labels[order] == label]
            start = 0
            for split, share in (("test", config.test_share), ("valid", config.valid_share)):
                if split not in sources:
                    # At least one image of each class remains for training.
                    stop = min(start + math.ceil(share * len(members)), len(members) - 1)
                    assigned_splits[members[start:stop]], start = split, stop
            assigned_splits[members[start:][: config.examples_per_class]] = "train"
        for split in ("valid", "test"):
            rows.setdefault(split, np.flatnonzero(assigned_splits == split))
        rows["train"] = order[assigned_splits[order] == "train"]
        return rows

    def _validate_classes(self, labels: Mapping[str, Array]) -> None:
        """Raise `UserError` if there is no test image, or a held-out class is not in training."""
        classes = set(map(str, labels["train"]))
        if not len(labels["test"]):
            raise UserError(
                f"{self.label} has no test image, because each of its {len(classes)} classes has "
                "one image. Check the column of labels, or give a test file."
            )
        for split in ("valid", "test"):
            if unknown := sorted(set(map(str, labels[split])) - classes):
                raise UserError(
                    f"The {split} images of {self.label} have the classes {unknown[:5]}, which no "
                    f"training image has; expected one of {sorted(classes)[:20]}."
                )

    def _create_grid(self, image_shape: Sequence[int]) -> tuple[tuple[int, ...], Array]:
        """Return the shape of a patch, and the first pixel of each patch: (patches, 2)."""
        config, sizes, offsets = self.config, [], []
        if config.patch_size and config.patch_size > max(image_shape):
            raise UserError(
                f"{self.key}.patch_size={config.patch_size} does not fit images of shape "
                f"{tuple(image_shape)}; expected at most {max(image_shape)}."
            )
        for length in image_shape:
            fraction = max(_PATCH_FRACTION, 1 / config.grid_size)  # so that no pixel is left out
            size = min(config.patch_size or math.ceil(round(fraction * length, 6)), length)
            count = min(config.grid_size, length - size + 1)
            sizes.append(size)
            offsets.append(np.linspace(0, length - size, count).round().astype(np.int64))
        return tuple(sizes), np.stack(np.meshgrid(*offsets, indexing="ij"), axis=2).reshape(-1, 2)


def _reduce_images(pixels: Array, max_size: int) -> Array:
    """Average square blocks of `pixels` so that no side exceeds `max_size`. Return float64."""
    factor, pixels = math.ceil(max(pixels.shape[1:]) / max_size), pixels.astype(np.float64)
    if factor > 1:
        for axis in (1, 2):
            starts = np.arange(0, pixels.shape[axis], factor)
            counts = np.diff(starts, append=pixels.shape[axis])
            pixels = np.add.reduceat(pixels, starts, axis) / np.expand_dims(counts, 2 - axis)
    return pixels


class BundledDigits(ImageWorld[ImageWorldConfig]):
    """The 1,797 handwritten digits of 8 x 8 pixels that scikit-learn bundles."""

    @classmethod
    def example_config(cls, directory: Path) -> dict[str, object]:
        return {"examples_per_class": 2, "test_share": 0.01}

    def load_images(self) -> Mapping[str, LabelledImages]:
        digits = load_digits()
        return {"train": LabelledImages(digits.images, digits.target)}


class ImageFileConfig(ImageWorldConfig, TableConfig):
    """Settings of `ImageFile`."""

    train: InputFile = Field(description="Labelled grey images, one in each row: a table or array.")
    valid: InputFile | None = Field(None, description="Validation file. Default: valid_share.")
    test: InputFile | None = Field(None, description="Test file. Default: part of train.")
    shape: tuple[_Size, _Size] | None = Field(
        None, description="Height and width. Default: the array's, or a square."
    )


class ImageFile(ImageWorld[ImageFileConfig]):
    """Labelled grey images from files. A split without a file is drawn from the training file."""

    @classmethod
    def example_config(cls, directory: Path) -> dict[str, object]:
        table = np.column_stack([np.tri(12, 16, 2), np.arange(12) // 6])
        np.save(directory / "images.npy", table)
        return {"train": directory / "images.npy", "label_column": -1}

    def load_images(self) -> Mapping[str, LabelledImages]:
        config = self.config
        paths = {"train": config.train, "valid": config.valid, "test": config.test}
        tables = read_split_tables(paths, config.get_column_options(self.key))
        labels = {split: self._get_labels(table) for split, table in tables.items()}
        shape = self._get_image_shape(tables["train"])
        for table in tables.values():
            table.require_complete()
            table.require_scale_of(tables["train"], "Save all images with one range of pixels")
        return {
            split: LabelledImages(table.values.reshape(-1, *shape), labels[split])
            for split, table in tables.items()
        }

    def _get_labels(self, table: NumericTable) -> Array:
        """Return the labels of `table`, with whole numbers as int64. Raise `UserError` if none."""
        if table.labels is None:
            raise UserError(
                f"{table.name} has no labels. Set {self.key}.label_column to the name or index of "
                "their column, such as -1 for the last."
            )
        labels = table.labels
        is_integral = labels.dtype.kind == "f" and (labels % 1 == 0).all()
        return labels.astype(np.int64) if is_integral else labels

    def _get_image_shape(self, table: NumericTable) -> tuple[int, int]:
        """Return the configured or inferred height and width. Raise `UserError` if none fits."""
        shape = self.config.shape
        if shape is None and table.image_shape[0] == 1:
            raise UserError(
                f"{table.name} has {table.width} pixels in each row, which is not a square. Set "
                f"{self.key}.shape=[HEIGHT,WIDTH], or list other columns in "
                f"{self.key}.drop_columns."
            )
        if shape is not None and math.prod(shape) != table.width:
            raise UserError(
                f"{self.key}.shape={list(shape)} does not fit the {table.width} pixels in each "
                f"row of {table.name}."
            )
        return shape or table.image_shape
