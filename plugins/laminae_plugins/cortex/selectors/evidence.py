"""A selector that accumulates evidence for whole objects. docs/evidence.md has its equations."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from laminae import AFTER_TRAINING, Activity, Array, Segments, Selector, SelectorConfig, kernel

_OpenProbability = Annotated[float, Field(gt=0, lt=1), AFTER_TRAINING]
_Nats = Annotated[float, Field(ge=0, le=500), AFTER_TRAINING]

_MAX_RATE = 0.999
_MIN_BACKGROUND_RATE, _MAX_BACKGROUND_RATE = 1e-4, 0.9
_MAX_LOG_RATIO = 50.0  # nats
_MAX_RATIO = math.exp(_MAX_LOG_RATIO)
_SHARED_PSEUDOCOUNT = 10  # the weight of `shared` in the estimate w, in objects
_TIE_TOLERANCE = 1e-6  # nats
_MIN_LATERAL_VOTE = 0.5


class EvidenceConfig(SelectorConfig):
    """Settings of `EvidenceSelector`."""

    change: _OpenProbability = Field(
        0.02, description="Prior probability that a learned object is replaced before a touch."
    )
    unknown: Annotated[float, AFTER_TRAINING] = Field(
        0.02,
        ge=0,
        lt=1,
        description="Prior probability that an object is unknown. With 0, none is rejected.",
    )
    unknown_change: _OpenProbability = Field(
        0.001, description="Prior probability that an unknown object is replaced before a touch."
    )
    shared: _OpenProbability = Field(
        0.33, description="Prior probability that a touch supports a given wrong object."
    )
    lapse: _OpenProbability = Field(
        0.001, description="Prior probability that a touch does not support the right object."
    )
    max_touch_steps: Annotated[int, AFTER_TRAINING] = Field(
        10,
        ge=1,
        le=10**6,
        description="Maximum steps in one touch, unless the layer's touches are longer.",
    )
    adaptation: _OpenProbability = Field(
        0.1, description="Learning rate of the estimate of the input's reliability."
    )
    least_reliability: _OpenProbability = Field(
        0.005, description="Lower bound of that estimate, above the background rate."
    )
    shortlist: _Nats = Field(2.0, description="Objects within this many nats of the best are sent.")
    lateral_weight: _Nats = Field(
        6.0, description="Weight, in nats, of another column's full vote."
    )
    patience: Annotated[float, AFTER_TRAINING] = Field(
        9.0,
        gt=0,
        le=500,
        description="Accumulated no-input log-odds, in nats, at which the column stops sending.",
    )

    @model_validator(mode="after")
    def _check_support_is_evidence(self) -> Self:
        """Require `shared + lapse < 1`, so that lateral support favors the correct object."""
        if self.shared + self.lapse >= 1:
            raise ValueError(
                f"with shared={self.shared} and lapse={self.lapse}, support does not favor the "
                "right object, so nothing can be recognized. Their sum must be below 1"
            )
        return self


class FilterState(NamedTuple):
    """The state of the evidence filter, in float64. The letters are those of docs/evidence.md.

    Attributes:
        belief: p, the probability of each learned object: (episodes, objects).
        unknown_belief: u, the probability of an unknown object: (episodes,).
        prior: P, the value of p before the current touch: (episodes, objects).
        unknown_prior: U, the value of u before the current touch: (episodes,).
        touch_ratio: R, the likelihood ratio for support in this touch: (episodes, objects).
        touch_steps: t, the number of steps in the current touch: (episodes,).
        reliability: m, the running mean of the believed object's supported fraction: (episodes,).
        no_input_log_odds: d, the evidence that no object is supported, in nats: (episodes,).
    """

    belief: Array
    unknown_belief: Array
    prior: Array
    unknown_prior: Array
    touch_ratio: Array
    touch_steps: Array
    reliability: Array
    no_input_log_odds: Array


@kernel
def update_filter(
    state: tuple[Array, ...],
    k: Array,
    n: Array,
    a: Array,
    cell_count: int,
    parameters: tuple[float, ...],
) -> None:
    """Take one step of the filter. Symbols and equation numbers are those of docs/evidence.md.

    Args:
        state: The arrays of a `FilterState`, which are updated in place.
        k: The number of supported cells of each object: (episodes, objects).
        n: The number of cells of each object, at least 1: (objects,).
        a: The number of supported cells in the column: (episodes,).
        cell_count: The number of cells in the column.
        parameters: The values of the config fields in `_FILTER_FIELDS`.
    """
    change, unknown, unknown_change, shared, lapse = parameters[:5]
    max_touch_steps, adaptation, least_reliability, patience = parameters[5:]
    p, u, P, U, R, t, m, d = state  # noqa: N806
    N, L, q = len(n), np.empty(len(n)), np.empty(len(n))  # noqa: N806
    for j in range(len(a)):  # j is the episode
        if d[j] >= patience:
            m[j] = 0.0
            for i in range(N):
                m[j] = max(m[j], k[j, i] / n[i])  # (1)
        b = _clip_value(a[j] / cell_count, _MIN_BACKGROUND_RATE, _MAX_BACKGROUND_RATE)  # (2)
        r = _clip_value(m[j], b + (1 - b) * least_reliability, _MAX_RATE)  # (3)
        log_hit, log_miss = math.log(r / b), math.log((1 - r) / (1 - b))
        max_s, z = -math.inf, 0.0
        for i in range(N):
            s = k[j, i] * log_hit + (n[i] - k[j, i]) * log_miss  # (4)
            max_s = max(max_s, s)
            L[i] = math.exp(_clip_value(s, -_MAX_LOG_RATIO, _MAX_LOG_RATIO))  # (5)
            separate = _mix_ratio(R[j, i], shared) * _mix_ratio(L[i], shared)
            z += math.log(separate / _mix_ratio(R[j, i] * L[i], shared))  # (6)

        if z > 0 or t[j] >= max_touch_steps:  # a new touch starts
            x = change * (1 - u[j]) + unknown_change * u[j]  # (7)
            U[j], t[j] = (1 - unknown_change) * u[j] + x * unknown, 0  # (8)
            for i in range(N):
                P[j, i], R[j, i] = (1 - change) * p[j, i] + x * (1 - unknown) / N, 1  # (9)

        t[j] += 1
        c = 0.0
        for i in range(N):
            R[j, i] = _clip_value(R[j, i] * L[i], 1 / _MAX_RATIO, _MAX_RATIO)  # (10)
            c += shared * R[j, i] / _mix_ratio(R[j, i], shared)  # (11)
        estimate = (c + _SHARED_PSEUDOCOUNT * shared) / (N + _SHARED_PSEUDOCOUNT)
        w = min(estimate, (shared + 1 - lapse) / 2)  # (12)
        Q = 0.0  # noqa: N806
        for i in range(N):
            q[i] = P[j, i] * ((1 - lapse) * R[j, i] + lapse) / _mix_ratio(R[j, i], w)  # (13)
            Q += q[i]  # noqa: N806
        u[j], believed_fraction = U[j] / (Q + U[j]), 0.0  # (14)
        for i in range(N):
            p[j, i] = q[i] / (Q + U[j])  # (14)
            believed_fraction += q[i] / Q * k[j, i] / n[i]

        m[j] += adaptation * (believed_fraction - m[j])  # (15)
        e = max_s - (math.log(N) if a[j] > 0 else 0.0)  # (16)
        d[j] = _clip_value(d[j] - e, 0.0, patience)  # (17)


@kernel
def _clip_value(value: float, lower: float, upper: float) -> float:
    return min(max(value, lower), upper)


@kernel
def _mix_ratio(ratio: float, probability: float) -> float:
    """Return the likelihood ratio of an object that is supported with `probability`."""
    return probability * ratio + (1 - probability)


_FILTER_FIELDS = (
    *("change", "unknown", "unknown_change", "shared", "lapse"),
    *("max_touch_steps", "adaptation", "least_reliability", "patience"),
)


class EvidenceSelector(Selector[EvidenceConfig]):
    """Accumulates each object's support over time, and is silent if an unknown object fits better.

    Each learned code gets an assembly unit, with a synapse to and from each of its cells. The
    unit holds the evidence, so a few supported cells can activate the whole code.

    Attributes:
        assemblies: One segment for each distinct learned code, whose sources are its cells.
        filter_state: The state after the last step, or None before the first step of an episode.
    """

    learned = ("internal", "lateral", "assemblies")

    def setup(self) -> None:
        assembly_config = SelectorConfig(sample_size="all", threshold=1, initial_permanence=1)
        self.assemblies = Segments(None, self.cell_count, assembly_config, self.seed)

    def forget(self) -> None:
        self.filter_state: FilterState | None = None
        self._parameters: tuple[float, ...] = ()

    def begin(self, code: Activity) -> None:
        super().begin(code)
        # The objects of one class share a code, and therefore a unit.
        if not self.assemblies.count or len(code.indices) not in self.assemblies.overlaps(code):
            self.assemblies.learn([self.assemblies.add(1)], code)

    def choose_batch(
        self, supported: Activity, lateral: Sequence[Activity]
    ) -> tuple[Activity, Activity]:
        if not self.assemblies.count:
            return (Activity.silent(len(supported), self.cell_count),) * 2
        config, codes = self.config, self.assemblies.get_connections()
        if self.filter_state is None:
            self.filter_state = self._create_initial_state()
            values = {name: getattr(config, name) for name in _FILTER_FIELDS}
            values["max_touch_steps"] = max(config.max_touch_steps, self.touch_step_count)
            self._parameters = tuple(map(float, values.values()))
        state, code_sizes = self.filter_state, np.maximum(codes.counts, 1)
        overlaps, counts = self.assemblies.overlaps(supported), supported.counts
        update_filter(tuple(state), overlaps, code_sizes, counts, self.cell_count, self._parameters)
        log_belief, unknown_belief = np.log(state.belief), state.unknown_belief[:, None]
        has_input = state.no_input_log_odds[:, None] < config.patience

        # A lesion removes both a distal synapse and its source's synapse from the assembly unit.
        intact_fraction = min(len(codes.indices) / (len(codes) * self.code_size), 1)
        threshold = max(round(config.threshold * intact_fraction**2), 1)  # (18)
        votes = np.zeros_like(log_belief)
        for segments, signal in zip(self.lateral, lateral, strict=True):
            voted_cells = segments.find_active(signal, threshold)
            votes += self.assemblies.overlaps(voted_cells) / code_sizes  # (19)
        scores = np.where(has_input, log_belief, 0) + config.lateral_weight * votes  # (20)
        # u is at most 1, so limiting the scores avoids overflow without changing the comparison.
        is_known = np.exp(np.minimum(scores, 0)).sum(axis=1, keepdims=True) >= unknown_belief
        is_eligible = np.where(has_input, is_known, votes > _MIN_LATERAL_VOTE)  # (21)
        is_best = scores >= scores.max(axis=1, keepdims=True) - _TIE_TOLERANCE
        active = codes.compute_unions(is_best & is_eligible)  # (22)
        active |= self.internal.find_active(active, threshold)  # restores disconnected cells

        # A column sends only what its own sensor indicates, so a vote never returns to its source.
        is_shortlisted = log_belief >= log_belief.max(axis=1, keepdims=True) - config.shortlist
        is_sending = has_input & (unknown_belief < 0.5)
        return active, codes.compute_unions(is_sending & is_shortlisted)  # (23)

    def _create_initial_state(self) -> FilterState:
        config, shape = self.config, (len(self.episodes), self.assemblies.count)
        return FilterState(
            belief=np.full(shape, (1 - config.unknown) / shape[1]),
            unknown_belief=np.full(shape[0], float(config.unknown)),
            prior=np.zeros(shape),
            unknown_prior=np.zeros(shape[0]),
            touch_ratio=np.ones(shape),
            touch_steps=np.full(shape[0], np.inf),
            reliability=np.zeros(shape[0]),
            no_input_log_odds=np.full(shape[0], float(config.patience)),
        )
