"""A layer of cortical columns, each with its own encoder, pooler and selector."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from laminae import (
    AFTER_TRAINING,
    CONDITION,
    Activity,
    Component,
    Config,
    Context,
    Encoder,
    ExampleSpec,
    Fault,
    Object,
    Pooler,
    Probability,
    Segments,
    Selector,
    Sensing,
    SensorimotorLayer,
    Signals,
    Slot,
    State,
    Touch,
    UserError,
)
from laminae_plugins.cortex.codes import MAX_CODE_SIZE, Codebook, validate_distinct_codes

MAX_SEGMENTS = 2**26

ENCODER: Slot[Any] = Slot("encoder", Encoder, "random")
POOLER: Slot[Any] = Slot("pooler", Pooler, "feedforward")
SELECTOR: Slot[Any] = Slot("selector", Selector, "standard")
FAULT: Slot[Any] = Slot("fault", Fault, "none", after_training=True)
INPUT_FAULT: Slot[Any] = Slot("input_fault", Fault, "none", after_training=True)
LATERAL_FAULT: Slot[Any] = Slot("lateral_fault", Fault, "none", after_training=True)
LEARNING_FAULT: Slot[Any] = Slot("learning_fault", Fault, "none")


class ColumnsConfig(Config):
    """Settings of `Columns`."""

    columns: int = Field(1, ge=1, le=128, description="Number of columns, each with a sensor.")
    cell_count: int = Field(4096, ge=1, le=2**20, description="Cells in a column.")
    code_size: int = Field(
        40, ge=1, le=MAX_CODE_SIZE, description="Cells that represent one object."
    )
    wiring: Literal["all", "ring", "random"] = Field(
        "all",
        description="A column's lateral inputs: all others, the nearest on a ring, or random ones.",
    )
    neighbours: int = Field(
        2, ge=0, description="Number of lateral inputs with ring or random wiring."
    )
    synapse_lesion: Annotated[Probability, AFTER_TRAINING, CONDITION] = Field(
        0.0, description="Fraction of pooler and selector synapses removed after learning."
    )
    column_lesion: Annotated[int, AFTER_TRAINING, CONDITION] = Field(
        0, ge=0, description="Number of columns disabled after learning. They are not scored."
    )

    @property
    def lateral_input_count(self) -> int:
        """The number of other columns from which each column receives input."""
        return self.columns - 1 if self.wiring == "all" else min(self.neighbours, self.columns - 1)

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        """Check `code_size` and `column_lesion`, and the segment count against `MAX_SEGMENTS`."""
        validate_distinct_codes("code_size", self.code_size, "cell_count", self.cell_count)
        if self.column_lesion >= self.columns:
            raise ValueError(
                f"column_lesion={self.column_lesion} leaves none of columns={self.columns}"
            )
        segment_count = self.columns * self.cell_count * (self.lateral_input_count + 2)
        if segment_count > MAX_SEGMENTS:
            raise ValueError(
                f"columns={self.columns} of cell_count={self.cell_count} would have "
                f"{segment_count:,} segments, and the limit is {MAX_SEGMENTS:,}. Use fewer cells "
                "or columns, or wiring=ring"
            )
        return self


@dataclass(frozen=True, slots=True)
class Column:
    """The parts of one column, in the order in which they process a signal.

    Attributes:
        neighbor_indices: The columns from which this one receives lateral input.
    """

    encoder: Encoder[Any]
    learning_fault: Fault[Any]
    input_fault: Fault[Any]
    pooler: Pooler[Any]
    fault: Fault[Any]
    selector: Selector[Any]
    lateral_fault: Fault[Any]
    neighbor_indices: Sequence[int]


class Columns(SensorimotorLayer[ColumnsConfig]):
    """Columns that recognize objects by touch, and exchange votes.

    `input_fault` acts on the encoder's output in inference, and `learning_fault` in learning.
    `fault` acts on the supported cells, and `lateral_fault` on what a column sends to the others.
    The first `infer` applies `synapse_lesion`, and a layer with lesioned synapses cannot learn.

    Attributes:
        columns: The parts of each column.
        feature_shape: The shape of one feature, which is () for an integer label.
    """

    slots = (ENCODER, POOLER, SELECTOR, FAULT, INPUT_FAULT, LATERAL_FAULT, LEARNING_FAULT)
    signals = ("input", "pooled", "supported", "active", "sent")

    def __init__(
        self,
        config: ColumnsConfig | None = None,
        context: Context | None = None,
        *,
        feature_shape: Sequence[int] = (),
    ) -> None:
        self.feature_shape = feature_shape
        super().__init__(config, context)

    @classmethod
    def get_build_arguments(cls, spec: ExampleSpec) -> dict[str, Any]:
        """Return the `feature_shape`, if the features are arrays."""
        return {"feature_shape": list(spec.shape)} if spec.shape else {}

    @classmethod
    def example_config(cls, directory: Path) -> dict[str, object]:
        return {"columns": 3}

    def setup(self) -> None:
        self.columns = [self._build_column(index) for index in range(self.config.columns)]
        self._codes = [Activity.silent(0, self.config.cell_count)] * self.sensors
        self._first_index_by_class: dict[str, int] = {}
        self._applied_lesion: float | None = None
        # Nothing that is stored here depends on the lesion fields, so their sweeps share training.
        rng = self.seed.child("column lesion").generator()
        self._lesion_order: list[int] = rng.permutation(self.sensors).tolist()
        if self.config.synapse_lesion:
            self._check_poolers_have_segments()

    @property
    def sensors(self) -> int:
        return len(self.columns)

    @property
    def code_size(self) -> int:
        return self.config.code_size

    @property
    def intact(self) -> Sequence[int]:
        return sorted(self._lesion_order[self.config.column_lesion :])

    def check_objects(self, objects: Sequence[Object], source: str) -> None:
        for encoder in {column.encoder.key: column.encoder for column in self.columns}.values():
            encoder.check_objects(objects, source)

    @contextmanager
    def replace_faults(self, faults: Sequence[Fault[Any]]) -> Iterator[bool]:
        """Use `faults` in the slot `fault` within the context, and reset the layer at both ends."""
        widths = [getattr(fault, "width", None) for fault in faults]
        if widths != [self.config.cell_count] * self.sensors:
            raise UserError(
                f"faults has the widths {widths}; expected {self.sensors} faults of width "
                f"{self.config.cell_count}."
            )
        original_faults = [column.fault for column in self.columns]
        self._set_faults(faults)
        try:
            yield True
        finally:
            self._set_faults(original_faults)

    def prepare_learning(self, objects: Sequence[Object]) -> None:
        """Pretrain the encoders on the points of `objects`, unless an object has been learned."""
        if objects and not len(self._codes[0]):
            locations = np.concatenate([item.locations for item in objects])
            features = np.concatenate([item.features for item in objects])
            for array in (locations, features):
                array.setflags(write=False)
            for column in self.columns:
                column.encoder.pretrain(Touch(locations, features))

    def learn(self, thing: Object, steps: int = 10) -> None:
        """Learn one more object, with all sensors on each of its points for `steps` steps.

        Each selector is offered the code of the first object of the same class, or else a new one.

        Raises:
            UserError: An argument is invalid, or the synapses have been lesioned.
        """
        _validate_step_count(steps)
        if not isinstance(thing, Object) or not len(thing):
            raise UserError(f"Cannot learn {thing!r}; expected a laminae.Object with points.")
        if self._applied_lesion is not None:
            raise UserError(
                f"{self.label} cannot learn after inference has applied "
                f"{self.key}.synapse_lesion={self._applied_lesion}. Learn all objects first."
            )
        self.check_objects([thing], f"the object {thing.name!r}")
        config, object_index = self.config, len(self._codes[0])
        first_index = object_index
        if thing.class_name is not None:
            first_index = self._first_index_by_class.get(thing.class_name, object_index)
        self.reset([object_index])
        codebook = Codebook(config.code_size, config.cell_count, self.seed.child("codes"))
        for index, column in enumerate(self.columns):
            if first_index == object_index:
                column.selector.declare(codebook(np.array([object_index]), np.array([index])))
            else:
                column.selector.declare(self._codes[index][first_index])
            column.encoder.next_object()
            column.encoder.prefetch(Touch(thing.locations, thing.features))
        for touch in Touch.from_object(thing):
            for column in self.columns:
                column.encoder.next_touch()
                column.learning_fault.next_touch()
            for _ in range(steps):
                self._run_learning_step(touch)
        self._codes = [
            Activity.stack([codes, column.selector.active])
            for codes, column in zip(self._codes, self.columns, strict=True)
        ]
        if thing.class_name is not None:
            self._first_index_by_class[thing.class_name] = first_index
        self.reset([0])

    def codes(self) -> Sequence[Activity]:
        return list(self._codes)

    def infer(self, sensing: Sensing, steps: int = 1) -> list[Signals]:
        """Process one touch for `steps` steps, and return the signals of each step.

        Raises:
            UserError: An argument is invalid, or `sensing` does not have a row for each sensor and
                a column for each episode of the batch.
        """
        _validate_step_count(steps)
        if not isinstance(sensing, Sensing):
            raise UserError(f"sensing={sensing!r} is invalid; expected a laminae.Sensing.")
        if sensing.locations.shape != (self.sensors, len(self.episodes)):
            raise UserError(
                f"sensing has shape {np.shape(sensing.locations)}; expected {self.sensors} sensors "
                f"in {len(self.episodes)} episodes. reset(episodes) starts a batch."
            )
        touches, intact = sensing.touches(), self.intact
        self._apply_synapse_lesion()
        for column in self.columns:
            column.encoder.next_touch()
            column.selector.touch_step_count = steps
            for fault in (column.input_fault, column.fault, column.lateral_fault):
                fault.next_touch()
        return [self._run_inference_step(touches, intact) for _ in range(steps)]

    def export(self) -> State:
        state = {"lesioned": np.array(self._applied_lesion is not None)}
        if self._applied_lesion is not None:
            state["synapse_lesion"] = np.array(self._applied_lesion)
        if self._first_index_by_class:
            state["class_names"] = np.array(list(self._first_index_by_class))
            state["class_first_indices"] = np.array(list(self._first_index_by_class.values()))
        for index, codes in enumerate(self._codes):
            state |= {f"starts.{index}": codes.starts, f"codes.{index}": codes.indices}
        return state

    def restore(self, state: State) -> None:
        self._codes = [
            Activity(self.config.cell_count, state[f"starts.{index}"], state[f"codes.{index}"])
            for index in range(self.sensors)
        ]
        self._first_index_by_class = {}
        if "class_names" in state:
            names, indices = state["class_names"].tolist(), state["class_first_indices"].tolist()
            self._first_index_by_class = dict(zip(names, indices, strict=True))
        self._applied_lesion = None
        if state["lesioned"]:
            self._applied_lesion = float(state.get("synapse_lesion", self.config.synapse_lesion))

    def _build_column(self, index: int) -> Column:
        cell_count, neighbor_indices = self.config.cell_count, self._select_neighbors(index)
        feature_sizes = {"feature_shape": self.feature_shape} if self.feature_shape else {}
        encoder = self.build(ENCODER, index, feedback_width=cell_count, **feature_sizes)
        pooler_sizes = {"input_width": encoder.width, "input_size": encoder.code_size}
        selector_sizes = {
            "code_size": self.config.code_size,
            "lateral_widths": [cell_count] * len(neighbor_indices),
        }
        return Column(
            encoder,
            self.build(LEARNING_FAULT, index, width=encoder.width),
            self.build(INPUT_FAULT, index, width=encoder.width),
            self.build(POOLER, index, cell_count=cell_count, **pooler_sizes),
            self.build(FAULT, index, width=cell_count),
            self.build(SELECTOR, index, cell_count=cell_count, **selector_sizes),
            self.build(LATERAL_FAULT, index, width=cell_count),
            neighbor_indices,
        )

    def _set_faults(self, faults: Sequence[Fault[Any]]) -> None:
        for index, fault in enumerate(faults):
            self.columns[index] = replace(self.columns[index], fault=fault)
            self.parts[f"{FAULT.name}.{index}"] = fault
        self.reset([0])

    def _select_neighbors(self, index: int) -> list[int]:
        """Return the columns from which the column `index` receives lateral input."""
        count = self.config.columns
        others = [(index + offset) % count for offset in range(1, count)]
        if self.config.wiring == "ring":
            others.sort(key=lambda other: min((other - index) % count, (index - other) % count))
        elif self.config.wiring == "random":
            self.seed.child("wiring", index).generator().shuffle(others)
        return sorted(others[: self.config.lateral_input_count])

    # A step takes all columns through one stage before the next. That is faster than one column
    # after another, since the processor then repeats the same code.

    def _run_learning_step(self, touch: Touch) -> None:
        columns = self.columns
        sent = [column.selector.sent for column in columns]
        sensations = [column.encoder.learn(touch, column.selector.active) for column in columns]
        for index, column in enumerate(columns):
            encoded, candidates = sensations[index]
            inputs = column.learning_fault.apply(encoded)
            if inputs is not encoded:
                candidates = inputs if candidates is encoded else candidates & inputs
            lateral = [sent[other] for other in column.neighbor_indices]
            cells = column.selector.learn(lateral, len(inputs.indices) > 0)
            column.pooler.learn(cells, inputs, candidates)

    def _run_inference_step(self, touches: Sequence[Touch], intact: Sequence[int]) -> Signals:
        """Take one step with each column's touch. Only the `intact` columns change activity."""
        # Every column receives what the others sent before this step. A lesioned one is inactive.
        columns = self.columns
        selectors = [column.selector for column in columns]
        received = [selector.sent for selector in selectors]
        pooled = [selector.active for selector in selectors]
        supported = pooled.copy()
        inputs = [
            column.input_fault.apply(column.encoder.infer(touches[index], column.selector.active))
            for index, column in enumerate(columns)
        ]
        for index in intact:
            received[index] = columns[index].lateral_fault.apply(received[index])
        for index in intact:
            pooled[index] = columns[index].pooler.infer(inputs[index])
        for index in intact:
            supported[index] = columns[index].fault.apply(pooled[index])
        for index in intact:
            lateral = [received[other] for other in columns[index].neighbor_indices]
            selectors[index].infer(supported[index], lateral)
        return {
            "input": tuple(inputs),
            "pooled": tuple(pooled),
            "supported": tuple(supported),
            "active": tuple([selector.active for selector in selectors]),
            "sent": tuple([selector.sent for selector in selectors]),
        }

    def _check_poolers_have_segments(self) -> None:
        for index, column in enumerate(self.columns):
            if not _find_segments(column.pooler):
                raise UserError(
                    f"{self.key}.synapse_lesion={self.config.synapse_lesion} acts on the Segments "
                    f"in `learned`, and {column.pooler.label} in column {index} has none."
                )

    def _apply_synapse_lesion(self) -> None:
        """Lesion the synapses of the poolers and selectors, unless that has been done."""
        probability = self.config.synapse_lesion
        if self._applied_lesion is not None and self._applied_lesion != probability:
            raise UserError(
                f"{self.key}.synapse_lesion={probability} cannot apply to synapses that were saved "
                f"after a lesion of {self._applied_lesion}. Save the layer before inference."
            )
        if self._applied_lesion is None and probability > 0:
            self._applied_lesion = probability
            rng = self.seed.child("synapse lesion").generator()
            for column in self.columns:
                for segments in _find_segments(column.pooler, column.selector):
                    segments.lesion(probability, rng)


def _find_segments(*components: Component[Any]) -> list[Segments]:
    """Return the learned `Segments` of `components` and of all their nested parts, once each."""
    parts = (part for component in components for _, part in component.iter_parts())
    learned = (value for part in parts for value in part.get_segments())
    return list(dict.fromkeys(value for value in learned if isinstance(value, Segments)))


def _validate_step_count(steps: object) -> None:
    if isinstance(steps, bool) or not isinstance(steps, (int, np.integer)) or steps < 1:
        raise UserError(f"steps={steps!r} is invalid; expected an integer of at least 1.")
