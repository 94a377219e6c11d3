"""A world of binary patterns that are read from a user's files."""

import functools
import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from laminae import Array, InputFile, PatternWorld, SplitName, Splits, UserError
from laminae_plugins.worlds.tables.columns import TableConfig
lazy from laminae_plugins.worlds.tables.binarization import (
    Binarization,
    require_common_scale,
    require_varying_columns,
)
lazy from laminae_plugins.worlds.tables.numeric import NumericTable, read_split_tables
lazy from laminae_plugins.worlds.tables.schema import TableSchema

_Fraction = Annotated[float, Field(gt=0, lt=1)]
_Size = Annotated[int, Field(ge=1)]


class PatternFileConfig(TableConfig):
    """Settings of `PatternFile`."""

    train: InputFile = Field(description="Training patterns as rows: a table, .npy or .npz.")
    valid: InputFile | None = Field(None, description="Validation file. Default: part of train.")
    test: InputFile | None = Field(None, description="Test file. Default: part of train.")
    valid_share: _Fraction = Field(0.1, description="Fraction of train held out for validation.")
    test_share: _Fraction = Field(0.1, description="Fraction of train held out for testing.")
    binarise: Literal["threshold", "sample"] | None = Field(
        None, description="For grey values: 1 above a threshold, or with probability value / white."
    )
    white: float | None = Field(None, gt=0, description="Maximum grey value. Default: train's.")
    threshold: float | None = Field(None, description="In the file's units. Default: white / 2.")
    held_out_values: Literal["bits", "grey"] | None = Field(
        None,
        description="With binarise: bits keeps a valid or test file of only 0 and 1 as it is, and "
        "grey binarizes every file. Default: a file that is ambiguous is refused.",
    )
    shape: tuple[_Size, _Size] | None = Field(None, description="Height and width, for figures.")

    @model_validator(mode="after")
    def _validate_binarization_fields(self) -> Self:
        if self.threshold is not None and self.binarise != "threshold":
            raise ValueError(
                f"threshold={self.threshold:g} has an effect only with binarise=threshold"
            )
        if self.held_out_values is not None and self.binarise is None:
            raise ValueError(
                f"held_out_values={self.held_out_values} has an effect only with binarise"
            )
        return self


class PatternFile(PatternWorld[PatternFileConfig]):
    """Binary patterns from files. A split without a file is sampled from the training file."""

    @classmethod
    def example_config(cls, directory: Path) -> dict[str, object]:
        np.save(directory / "patterns.npy", np.tri(20, 6))
        return {"train": directory / "patterns.npy"}

    def setup(self) -> None:
        config = self.config
        paths = {"train": config.train, "valid": config.valid, "test": config.test}
        self._tables = read_split_tables(paths, config.get_column_options(self.key))
        train = self._tables["train"]
        binarization = self._create_binarization()
        self._binarizations = {
            split: self._select_binarization(binarization, table)
            for split, table in self._tables.items()
        }
        hint = f"For grey values, set {self.key}.binarise to threshold or sample"
        if config.binarise:
            hint = f"Set {self.key}.white, or use a threshold"
        for split, table in self._tables.items():
            self._binarizations[split].validate(table, hint)
        if config.shape and math.prod(config.shape) != train.width:
            raise UserError(
                f"{self.key}.shape={list(config.shape)} does not fit {train.width} bits."
            )
        row_count = len(train.values)
        self._held_out_counts = {
            split: max(1, round(fraction * row_count))
            for split, fraction in (("valid", config.valid_share), ("test", config.test_share))
            if split not in self._tables
        }
        if sum(self._held_out_counts.values()) >= row_count:
            raise UserError(
                f"{train.name} has too few patterns ({row_count}) to hold out "
                f"{' and '.join(self._held_out_counts)}."
            )

    def _select_binarization(
        self, training_rule: Binarization, table: NumericTable
    ) -> Binarization:
        """Return the rule for `table`: `training_rule`, or none for declared held-out bits.

        Raises:
            UserError: A held-out table is ambiguous, or has another scale than the training table.
        """
        values, train = self.config.held_out_values, self._tables["train"]
        if table is train or training_rule.method is None or values == "grey":
            return training_rule
        is_binary = table.is_binary_column.all()
        if is_binary and values == "bits":
            return Binarization()
        option = f"{self.key}.held_out_values"
        training_rule.require_unambiguous(table, option)
        if not is_binary:
            table.require_scale_of(train, f"Rescale it, or set {option}=grey to binarize it as is")
        return training_rule

    def _create_binarization(self) -> Binarization:
        """Return the rule for the training table, after checking that it erases no column."""
        config, train = self.config, self._tables["train"]
        if train.missing_count == train.values.size:
            raise UserError(f"{train.name} has no values: every cell is missing.")
        if config.binarise is None:
            return Binarization()
        white = config.white or train.maximum or 1.0
        threshold = white / 2 if config.threshold is None else config.threshold
        if config.binarise == "threshold" and 0 < train.maximum <= threshold:
            raise UserError(
                f"{self.key}.threshold={threshold:g} would zero all of {train.name}; expected less "
                f"than its largest value, {train.maximum:g}."
            )
        binarization = Binarization(config.binarise, white, threshold)
        if config.white is None:
            require_common_scale(train, threshold, config.threshold is None)
            if config.shape is None:
                require_varying_columns(train, binarization)
        return binarization

    @property
    def image_shape(self) -> tuple[int, int]:
        return self.config.shape or self._tables["train"].image_shape

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        train = self._splits.train
        return train[rng.integers(len(train), size=count)]

    def splits(self) -> Splits:
        return Splits(*(patterns.copy() for patterns in self._splits))

    def get_input_schema(self) -> dict[str, Any]:
        layout, binarization = self._tables["train"].layout, self._binarizations["train"]
        return TableSchema(layout=layout, binarization=binarization).to_input_schema()

    def get_labels(self, split: SplitName) -> Array | None:
        labels = {name: table.labels for name, table in self._tables.items()}
        source, rows = self._select_rows()[split]
        if (source_labels := labels[source]) is None:
            return None
        # One file may have only the classes that look like numbers.
        has_text = any(item is not None and item.dtype.kind == "U" for item in labels.values())
        return np.array(source_labels[rows], str if has_text else None)

    @functools.cached_property
    def _splits(self) -> Splits:
        """The patterns. They are binarized once, so every epoch has the same ones."""
        patterns = {
            split: self._binarizations[split].apply(
                table.values, self.seed.child(split).generator()
            )
            for split, table in self._tables.items()
        }
        selections = self._select_rows().items()
        return Splits(**{split: patterns[source][rows] for split, (source, rows) in selections})

    def _select_rows(self) -> dict[str, tuple[str, Array | slice]]:
        """Return, for each split, the key of its table and its rows in that table."""
        selections: dict[str, tuple[str, Array | slice]] = {
            split: (split, slice(None)) for split in self._tables
        }
        if self._held_out_counts:
            rng = self.seed.child("split").generator()
            remaining = rng.permutation(len(self._tables["train"].values))
            for split, count in self._held_out_counts.items():
                selections[split], remaining = ("train", remaining[:count]), remaining[count:]
            selections["train"] = "train", remaining
        return selections
