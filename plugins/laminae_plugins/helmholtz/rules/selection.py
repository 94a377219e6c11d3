"""Selection of an architecture and priors on validation data, in rounds of short trainings.

Successive halving selects one of a fixed list of candidates. A local search then varies its
settings.

Budgets are in estimated nanoseconds, which are computed from sizes. No clock is read, so the
selection depends on the data and the seed alone.
"""

import functools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from laminae import Array, Seed
from laminae_plugins.helmholtz.network import Architecture, Network, count_parameters
from laminae_plugins.helmholtz.rules.trainer import RwsTrainer, initialize_parameters
from laminae_plugins.helmholtz.threads import Mapper

TABLE_COLUMNS = ("settings", "epochs", "validation NLL")

_FULL_BUDGET_CELLS = 200_000  # a smaller training split gets a proportional share of each budget
_MIN_BUDGET_SHARE = 0.01
_VALIDATIONS_PER_ROUND = 3
_VALIDATION_BUDGET_NS = 0.2e9
_MIN_VALID_PATTERNS = 200
_MAX_INITIALIZATION_PATTERNS = 10_000
_FULL_SIZE_WIDTH = 48  # narrower patterns get proportionally fewer units in the large layers
_MAX_SMALL_LAYER = 20  # layers up to this size are not scaled
_MAX_AUTOREGRESSIVE_WIDTH = 2000
_MAX_RATE_SCALE = 2.0


class Candidate(NamedTuple):
    """An architecture, with values for fields of `RwsConfig`."""

    architecture: Architecture
    settings: dict[str, float]

    def scale_settings(self, fields: Collection[str], factor: float) -> Candidate:
        """Return a copy with the settings in `fields` times `factor`, to two significant digits."""
        settings = {
            name: float(f"{value * factor:.2g}") if name in fields else value
            for name, value in self.settings.items()
        }
        return Candidate(self.architecture, settings)


class _Schedule(NamedTuple):
    """The budgets of one selection. Trial counts are even, to keep two threads busy.

    Attributes:
        halving_rounds: For each round, the number of trials that it continues, and their budget.
        search_rounds: For each round of the local search, the budget of each trial.
        final_budget_ns: The budget for training the selected candidate.
    """

    halving_rounds: tuple[tuple[int, float], ...]
    search_rounds: tuple[float, ...]
    final_budget_ns: float


# With few rows, the priors limit the likelihood. With many, the length of the training does.
_FEW_ROWS_SCHEDULE = _Schedule(((12, 2.5e9), (6, 4e9), (4, 5e9)), (4e9, 4e9), 35e9)
_MANY_ROWS_SCHEDULE = _Schedule(((12, 2.5e9), (6, 4e9), (4, 6e9)), (), 60e9)
_MIN_MANY_ROWS = 20_000

_CANDIDATE_FIELDS = ("rate", "l1", "l2", "lateral_l1", "l1_concavity")
_CANDIDATES = (
    # hidden, autoregressive, and the values of _CANDIDATE_FIELDS
    ((10, 50, 150), False, 0.005, 0, 0, 0, 0),
    ((10, 100), False, 0.008, 0.5, 0, 0, 0),
    ((4,), True, 0.006, 0, 0, 2, 0),
    ((4,), True, 0.007, 0, 0, 9, 1),
    ((10, 50), True, 0.015, 0.05, 0, 0.6, 0),
    ((10, 50), True, 0.01, 0.3, 0, 1.5, 0),
    ((10, 50), True, 0.02, 0.5, 0, 3, 1),
    ((10, 50), True, 0.007, 0, 5, 3, 0),
    ((6, 20), True, 0.005, 0, 1, 5, 0),
    ((6, 20), True, 0.006, 0, 10, 10, 1),
    ((6, 20), True, 0.004, 0, 2, 20, 0),
    ((10, 50, 150), True, 0.005, 1, 1, 4, 0),
)
_REFERENCE_BATCH_SIZE = 50  # the rates above are for this size, and scale with its square root

# Each step of the local search multiplies these fields by a factor.
_SEARCH_STEPS = (
    (("lateral_l1",), 1.5),
    (("lateral_l1",), 1 / 1.5),
    (("l1", "l2"), 2.0),
    (("l1", "l2"), 1 / 2),
    (("rate",), 1 / 2),
)


def create_candidates(
    patterns: Array, autoregressive: bool | None, auto_fields: Collection[str], batch_size: int
) -> list[Candidate]:
    """Return the distinct candidates for a training split.

    Args:
        patterns: The training split: (patterns, width).
        autoregressive: The required value, or None for both.
        auto_fields: The fields of the rule that a candidate may set.
        batch_size: The rule's batch size, unless that is one of `auto_fields`.
    """
    width = patterns.shape[1]
    if autoregressive is None and width > _MAX_AUTOREGRESSIVE_WIDTH:
        autoregressive = False
    if "batch_size" in auto_fields:
        batch_size = _select_batch_size(patterns.size)
    rate_scale = min(math.sqrt(batch_size / _REFERENCE_BATCH_SIZE), _MAX_RATE_SCALE)
    size_scale, candidates = min(1, width / _FULL_SIZE_WIDTH), []
    for sizes, has_lateral, *values in _CANDIDATES:
        hidden = tuple(max(min(size, _MAX_SMALL_LAYER), round(size * size_scale)) for size in sizes)
        fields = dict(zip(_CANDIDATE_FIELDS, values, strict=True), batch_size=batch_size)
        settings = {name: value for name, value in fields.items() if name in auto_fields}
        candidate = Candidate(Architecture(hidden, has_lateral), settings)
        candidate = candidate.scale_settings(("rate",), rate_scale)
        if autoregressive in (None, has_lateral) and candidate not in candidates:
            candidates.append(candidate)
    return candidates


def _select_batch_size(cell_count: int) -> int:
    """Return a batch size that grows with the data: a larger one costs less for each pattern."""
    if cell_count < 100_000:
        return 25
    return 50 if cell_count < 1_000_000 else 100


class Trial:
    """A short training of one candidate, which can be continued.

    Args:
        candidate: What to train.
        settings: The value of each field of `RwsConfig`, unless `candidate` sets it.
        patterns: The training split.
        seed: The source of randomness.
        parent: A trial of the same architecture whose best weights to start from, or None.

    Attributes:
        candidate: What is trained.
        valid_nll: The lowest validation NLL so far, in nats.
        best_network: The weights that had it.
    """

    def __init__(
        self,
        candidate: Candidate,
        settings: Mapping[str, Any],
        patterns: Array,
        seed: Seed,
        parent: Trial | None = None,
    ) -> None:
        self.candidate, self.valid_nll = candidate, math.inf
        self._patterns, self._seed = patterns, seed
        self._trained_count: int = parent._trained_count if parent else 0
        hidden, autoregressive = candidate.architecture
        sizes = (*hidden, patterns.shape[1])
        parameters = np.zeros(count_parameters(sizes, autoregressive), np.float32)
        network = Network(sizes, autoregressive, parameters)
        if parent:
            parameters[:] = parent.best_network.parameters
        else:
            subset = patterns[:: math.ceil(len(patterns) / _MAX_INITIALIZATION_PATTERNS)]
            initialize_parameters(network, subset, settings["initial_bias"], seed.generator())
        self.best_network: Network = network.with_parameters(parameters.copy())
        self.trainer = RwsTrainer(network, {**settings, **candidate.settings}, patterns)

    def train(self, budget_ns: float, valid: Array) -> None:
        """Continue for about `budget_ns`, which may be part of an epoch, and update `valid_nll`."""
        pattern_count, trainer = len(self._patterns), self.trainer
        patterns_per_validation = (
            budget_ns / _VALIDATIONS_PER_ROUND / trainer.estimate_pattern_cost()
        )
        for _ in range(_VALIDATIONS_PER_ROUND):
            stop = self._trained_count + max(int(patterns_per_validation), trainer.batch_size)
            while self._trained_count < stop:
                seed = self._seed.child(self._trained_count)
                count = min(stop - self._trained_count, pattern_count)
                rows = seed.child("rows").generator().choice(pattern_count, count, replace=False)
                trainer.train_epoch(self._patterns[rows], seed, map)
                self._trained_count += count
            valid_nll = trainer.estimate_nll(valid, self._seed, map)
            if valid_nll < self.valid_nll:  # false for the NaN of a diverged training
                self.valid_nll = valid_nll
                self.best_network.parameters[:] = trainer.average.parameters

    def format_row(self) -> tuple[str, ...]:
        """Return the cells of `TABLE_COLUMNS`."""
        architecture, settings = self.candidate
        overrides = [*architecture.format_overrides(), *(f"{k}={v:g}" for k, v in settings.items())]
        epochs = self._trained_count / len(self._patterns)
        return " ".join(overrides), f"{epochs:.1f}", f"{self.valid_nll:.3f}"


def rank_candidates(
    candidates: list[Candidate],
    settings: Mapping[str, Any],
    patterns: Array,
    valid: Array,
    seed: Seed,
    mapper: Mapper,
    report_progress: Callable[[str], None],
) -> list[Trial]:
    """Train every candidate briefly, the better ones for longer, and then variants of the best.

    Args:
        candidates: What to compare.
        settings: The value of each field of `RwsConfig`, unless a candidate sets it.
        patterns: The training split.
        valid: The validation split, in random order.
        seed: The source of randomness.
        mapper: Runs the trials of a round.
        report_progress: Receives a message before each round.

    Returns:
        A trial for each candidate and variant, with the best one first.
    """
    create_trial = functools.partial(
        Trial, settings=settings, patterns=patterns, seed=seed.child("trial")
    )
    trials = [create_trial(candidate) for candidate in candidates]
    sample_cost = np.median([trial.trainer.estimate_sample_cost() for trial in trials])
    valid_count = int(_VALIDATION_BUDGET_NS / sample_cost / settings["valid_samples"])
    valid = valid[: max(valid_count, _MIN_VALID_PATTERNS)]

    def run_round(trial_count: int, budget_ns: float) -> None:
        """Continue the first `trial_count` of `trials`, and sort those by validation NLL."""
        selected, trial_budget = trials[:trial_count], budget_ns * _get_budget_share(patterns)
        report_progress(f"comparing {len(selected)} candidates on the validation split")
        list(mapper(functools.partial(Trial.train, budget_ns=trial_budget, valid=valid), selected))
        trials[:trial_count] = sorted(selected, key=lambda trial: trial.valid_nll)

    schedule = _get_schedule(patterns)
    for trial_count, budget_ns in schedule.halving_rounds:
        # Machines without lateral weights learn more slowly, so the best one is never eliminated.
        indices = [i for i, t in enumerate(trials) if not t.trainer.network.autoregressive]
        if indices and indices[0] >= trial_count:
            trials.insert(trial_count - 1, trials.pop(indices[0]))
        run_round(trial_count, budget_ns)
    for budget_ns in schedule.search_rounds:
        best, existing = trials[0], [trial.candidate for trial in trials]
        variants = [best.candidate.scale_settings(*step) for step in _SEARCH_STEPS]
        new_trials = [create_trial(v, parent=best) for v in variants if v not in existing]
        trials[1:1] = new_trials
        run_round(1 + len(new_trials), budget_ns)
    return trials


def get_final_budget(patterns: Array) -> float:
    """Return the budget for training the selected candidate on `patterns`."""
    return _get_schedule(patterns).final_budget_ns * _get_budget_share(patterns)


def _get_schedule(patterns: Array) -> _Schedule:
    """Return the budgets for the training split `patterns`, by its number of rows."""
    return _MANY_ROWS_SCHEDULE if len(patterns) >= _MIN_MANY_ROWS else _FEW_ROWS_SCHEDULE


def _get_budget_share(patterns: Array) -> float:
    """Return the fraction of each budget that the training split `patterns` gets."""
    return float(np.clip(patterns.size / _FULL_BUDGET_CELLS, _MIN_BUDGET_SHARE, 1))
