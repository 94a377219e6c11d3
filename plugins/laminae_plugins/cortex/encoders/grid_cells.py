"""The sensory and location layers of Lewis, Purdy, Ahmad & Hawkins 2019.

The encoder receives no location. It infers one from the features and displacements of its touches.
"""

from collections.abc import Iterable
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from laminae import (
    AFTER_TRAINING,
    Activity,
    Array,
    Config,
    Encoder,
    Object,
    Overlap,
    Segments,
    Sensation,
    State,
    SynapseConfig,
    Touch,
    UserError,
)
from laminae_plugins.cortex.codes import MAX_CODE_SIZE, Codebook, validate_distinct_codes
from laminae_plugins.cortex.encoders.grid_modules import GridModules
from laminae_plugins.cortex.encoders.minicolumn_cells import (
    activate_cells,
    add_segments,
    create_empty_matches,
    match_segments,
    select_learning_cells,
    validate_owners,
)

MAX_LOCATION_CELLS = 2**20

# Each segment learns once, and connects to every active source. `match` receives the threshold.
_SYNAPSES = SynapseConfig(sample_size="all", initial_permanence=1.0)


class GridCellsConfig(Config):
    """Settings of `GridCells`."""

    modules: int = Field(10, ge=1, le=100, description="Grid-cell modules in the location layer.")
    cells_per_axis: int = Field(
        40, ge=3, le=1024, title="Cells per axis", description="Cells on each axis of a module."
    )
    scale: float = Field(
        40.0,
        ge=1e-12,
        le=1e12,
        description="Period of a module, in the units of the objects' coordinates.",
    )
    minicolumns: int = Field(150, ge=1, le=2**14, description="Minicolumns in the sensory layer.")
    depth: int = Field(16, ge=1, le=64, description="Cells in a minicolumn.")
    feature_size: int = Field(
        10, ge=1, le=MAX_CODE_SIZE, description="Active minicolumns for one feature."
    )
    prediction_threshold: Annotated[Overlap | None, AFTER_TRAINING] = Field(
        None,
        description="Active location cells that predict a sensory cell. By default, 80% of "
        "modules, rounded up.",
    )
    anchor_threshold: Annotated[Overlap, AFTER_TRAINING] = Field(
        8, description="Active sensory cells that place a bump on a location cell."
    )

    @model_validator(mode="after")
    def _validate_sizes(self) -> Self:
        """Check `feature_size`, that the thresholds are reachable, and the cell count limit."""
        validate_distinct_codes("feature_size", self.feature_size, "minicolumns", self.minicolumns)
        for threshold_name, size_name in (
            ("prediction_threshold", "modules"),
            ("anchor_threshold", "feature_size"),
        ):
            threshold, size = getattr(self, threshold_name), getattr(self, size_name)
            if threshold is not None and threshold > size:
                raise ValueError(
                    f"{threshold_name}={threshold} can never be reached with {size_name}={size}. "
                    f"Lower the threshold or raise {size_name}"
                )
        if (cell_count := self.modules * self.cells_per_axis**2) > MAX_LOCATION_CELLS:
            raise ValueError(
                f"modules={self.modules} and cells_per_axis={self.cells_per_axis} give "
                f"{cell_count:,} location cells; the limit is {MAX_LOCATION_CELLS:,}"
            )
        return self


class GridCells(Encoder[GridCellsConfig]):
    """The 2019 paper's grid cells: they infer the location from features and movements.

    The output is the sensory layer. A touch is processed once, however many steps it lasts, and
    feedback is not used. The cells that learn one point would all grow the same segment, so that
    segment is stored once, with a row of owners.

    Attributes:
        basal: A segment for each learned point, whose sources are its location code.
        basal_owners: The sensory cells of each point, followed by spare capacity: int32
            (capacity, feature_size).
        basal_counts: The number of basal segments of each sensory cell: int32 (width,).
        anchors: A segment for each learned point, whose sources are its sensory cells.
        anchor_owners: The location code of each point: int32 (capacity, modules).
        ties: The random stream that breaks ties between cells: uint64 (1,).
    """

    requires = ("feature_labels", "displacements")
    learned = ("basal", "basal_owners", "basal_counts", "anchors", "anchor_owners", "ties")

    def setup(self) -> None:
        config = self.config
        self._modules = GridModules(config.modules, config.cells_per_axis, config.scale)
        self._feature_codebook = Codebook(
            config.feature_size, config.minicolumns, self.seed.child("feature")
        )
        self.basal = Segments(None, self._modules.width, _SYNAPSES, self.seed.child("basal"))
        self.anchors = Segments(None, self.width, _SYNAPSES, self.seed.child("anchors"))
        self.basal_owners = np.empty((0, config.feature_size), np.int32)
        self.anchor_owners = np.empty((0, config.modules), np.int32)
        self.basal_counts = np.zeros(self.width, np.int32)
        self.ties = np.array([self.seed.child("ties").key], np.uint64)

    def forget(self) -> None:
        self._phases: Array | None = None  # in learning, the single bump of each module
        self._bumps: Activity | None = None  # in inference, the cells on which bumps are centered
        self._location_codes: Activity | None = None
        self._last_step: tuple[tuple[bool, bytes, bytes], Activity] | None = None

    def restore(self, state: State) -> None:
        super().restore(state)
        for name, segments, width, row_size in (
            ("basal_owners", self.basal, self.width, self.config.feature_size),
            ("anchor_owners", self.anchors, self._modules.width, self.config.modules),
        ):
            validate_owners(name, getattr(self, name), segments, width, (row_size,))
        self.forget()

    @property
    def width(self) -> int:
        return self.config.minicolumns * self.config.depth

    @property
    def code_size(self) -> int:
        return self.config.feature_size

    def get_location_codes(self) -> Activity:
        """Return the location code of each learned point, in the order of learning."""
        if self._location_codes is None:
            codes = self.anchor_owners[: self.anchors.count]
            starts = np.arange(len(codes) + 1, dtype=np.int32) * self.config.modules
            self._location_codes = Activity(self._modules.width, starts, codes.ravel())
        return self._location_codes

    def get_location_cells(self) -> Activity:
        """Return the location cells that hold a bump after the last touch of each episode."""
        if self._bumps is None:
            return Activity.silent(len(self.episodes), self._modules.width)
        return self._bumps

    def check_objects(self, objects: Iterable[Object], source: str) -> None:
        for item in objects:
            super().check_objects([item], source)
            self._check_dimension_count(item.dimension_count, source)

    def next_object(self) -> None:
        self._phases = None

    def next_touch(self) -> None:
        self._last_step = None

    def encode_batch(self, touch: Touch, feedback: Activity) -> Activity:
        return self._process_touch(touch, is_learning=False)

    def adapt(self, touch: Touch, feedback: Activity) -> Sensation:
        winners = self._process_touch(touch, is_learning=True)
        return Sensation(winners, winners)

    def _check_dimension_count(self, dimension_count: int, source: str) -> None:
        if dimension_count != 2:
            raise UserError(
                f"{source} has {dimension_count} coordinate(s) for each point; {self.label} "
                "requires 2."
            )

    def _process_touch(self, touch: Touch, *, is_learning: bool) -> Activity:
        """Return the sensory cells, unchanged if this step continues the previous one's touch."""
        displacements = np.asarray(touch.displacements)
        key = is_learning, touch.features.tobytes(), displacements.tobytes()
        if self._last_step is None or self._last_step[0] != key:
            self._check_dimension_count(displacements.shape[-1], "the touch")
            process = self._learn_point if is_learning else self._infer_location
            self._last_step = key, process(self._feature_codebook(touch.features), displacements)
        return self._last_step[1]

    def _learn_point(self, minicolumns: Activity, displacements: Array) -> Activity:
        """Associate the current location with one cell of each minicolumn, and return those."""
        if self._phases is None or np.isnan(displacements).any():
            rng = self.seed.child("phases", self.anchors.count).generator()
            self._phases = rng.random((self.config.modules, 2))
        else:
            self._phases = (self._phases + self._modules.compute_phase_shifts(displacements[0])) % 1
        location_code = self._modules.find_nearest_cells(self._phases)

        empty = create_empty_matches(1)
        winners = select_learning_cells(
            minicolumns.indices,
            empty.segments,
            *empty[1:],
            self.basal_counts,
            self.config.depth,
            self.ties,
        )
        self.basal_counts[winners] += 1
        sensory_code = Activity.of([winners], self.width)
        segment, self.basal_owners = add_segments(self.basal, self.basal_owners, winners[None])
        self.basal.learn(segment, location_code)
        segment, self.anchor_owners = add_segments(
            self.anchors, self.anchor_owners, location_code[None]
        )
        self.anchors.learn(segment, sensory_code)
        self._location_codes = None
        return sensory_code

    def _infer_location(self, minicolumns: Activity, displacements: Array) -> Activity:
        """Move the bumps, compute the sensory cells, and replace the bumps by those they recall."""
        config, bumps = self.config, self._bumps
        if bumps is None:
            bumps = Activity.silent(len(minicolumns), self._modules.width)
        elif len(bumps) != len(minicolumns):
            raise UserError(
                f"touch has {len(minicolumns)} episodes; expected {len(bumps)}, as in the previous "
                "touch. reset(episodes) starts a batch."
            )
        if (is_first := np.isnan(displacements).any(axis=1)).any():
            bumps = bumps.where(np.repeat(~is_first, bumps.counts))
        location = self._modules.move_bumps(bumps, np.nan_to_num(displacements))

        threshold = config.prediction_threshold or -(-4 * config.modules // 5)
        basal = match_segments(self.basal, self.basal_owners, location, threshold)
        no_feedback = create_empty_matches(len(minicolumns))
        sensory_cells = activate_cells(minicolumns, config.depth, basal, threshold, no_feedback)[0]

        points = self.anchors.find_active(sensory_cells, config.anchor_threshold)
        self._bumps = self.get_location_codes().compute_unions(points.to_dense())
        return sensory_cells
