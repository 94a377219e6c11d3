"""The Helmholtz machine as a layer."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from laminae import (
    MISSING_BIT,
    Array,
    Config,
    Examples,
    Exhibit,
    GenerativeLayer,
    LogProbability,
    Seed,
    Slot,
    State,
    UserError,
    validate_integer,
)
from laminae_plugins.helmholtz.imputation import compute_conditional_means
from laminae_plugins.helmholtz.likelihood import compute_log_likelihood, normalize_log_weights
from laminae_plugins.helmholtz.network import (
    Architecture,
    Network,
    PassResult,
    States,
    count_parameters,
)
from laminae_plugins.helmholtz.rule import Rule
from laminae_plugins.helmholtz.threads import create_thread_mapper

MAX_PARAMETERS = 10**8
_FALLBACK_HIDDEN_SIZES = (10, 50, 150)  # for hidden="auto", if the rule selects nothing
_POSTERIOR_SAMPLES = 50
_POSTERIOR_BLOCK_SIZE = 20  # patterns whose samples are in memory at once

_HiddenSizes = Annotated[
    tuple[Annotated[int, Field(ge=1)], ...], Field(min_length=1, max_length=100)
]

RULE: Slot[Any] = Slot("rule", Rule, "wake_sleep")
WARM_START: Slot[Any] = Slot("warm_start", Rule, optional=True)


class HelmholtzConfig(Config):
    """Settings of `Helmholtz`."""

    hidden: _HiddenSizes | Literal["auto"] = Field(
        (1, 4),
        title="Hidden units",
        description="Units in each hidden layer, top first. auto: the rule selects them.",
    )
    autoregressive: bool | Literal["auto"] = Field(
        False,
        description="Whether a generative unit also has the earlier units of its layer as inputs.",
    )


class Helmholtz(GenerativeLayer[HelmholtzConfig]):
    """Layers of binary stochastic units, with generative and recognition weights that start at 0.

    `rule` trains it. `warm_start`, if filled, trains it first. Methods that take patterns accept
    what `validate_patterns` does, and raise `UserError` for anything else.

    Attributes:
        sizes: The number of units in each layer, top first and visible last.
        autoregressive: Whether the generative network has lateral weights.
        is_selected: Whether the rule selected those two, in the first call of `fit`.
        parameters: The float32 vector that `network` views.
        lessons: The number of completed calls of `fit`. Saved layers store it under this name.
    """

    slots = (RULE, WARM_START)
    learned = ("parameters", "lessons")
    accepts_missing = True

    def setup(self) -> None:
        hidden = _FALLBACK_HIDDEN_SIZES if self.config.hidden == "auto" else self.config.hidden
        self._allocate_parameters(Architecture(hidden, self.config.autoregressive is True))
        self.lessons = 0
        self.rules: list[Rule[Any]] = [
            self.build(slot) for slot in (WARM_START, RULE) if self.is_filled(slot)
        ]

    @property
    def network(self) -> Network:
        """The weights by stage. They are views, so writing to them changes the machine."""
        return Network(self.sizes, self.autoregressive, self.parameters)

    def export(self) -> State:
        state = dict(super().export())
        if self.is_selected:
            state["hidden"] = np.array(self.sizes[:-1])
            state["autoregressive"] = np.array(self.autoregressive)
        return state

    def restore(self, state: State) -> None:
        if "hidden" in state:
            hidden, autoregressive = tuple(state["hidden"].tolist()), bool(state["autoregressive"])
            self._allocate_parameters(Architecture(hidden, autoregressive), is_selected=True)
        super().restore(state)

    def describe_selection(self) -> str | None:
        if not self.is_selected:
            return None
        architecture = Architecture(self.sizes[:-1], self.autoregressive)
        overrides = [f"{self.key}.{override}" for override in architecture.format_overrides()]
        for rule in self.rules:
            overrides += [f"{rule.key}.{f}={v:g}" for f, v in rule.get_selected_settings().items()]
        return " ".join(overrides)

    def check_can_learn(self) -> None:
        fields = [rule.find_disabling_setting() for rule in self.rules]
        if None not in fields:
            rule, field = self.rules[-1], str(fields[-1])
            raise UserError(
                f"{rule.key}.{field}={getattr(rule.config, field)}: nothing can be learned. "
                "Expected a positive value, or a warm_start that learns."
            )

    def fit(self, examples: Examples) -> None:
        self.check_can_learn()
        examples = self.validate_training_data(examples)
        for rule in self.rules:
            if examples.has_missing and not rule.accepts_missing:
                raise UserError(
                    f"The patterns have missing cells, which {rule.label} does not accept. "
                    f"Use {rule.key}=rws."
                )
        if self.config.hidden == "auto" and len(self.rules) == 1 and not self.parameters.any():
            required = None if self.config.autoregressive == "auto" else self.config.autoregressive
            rng = self.rules[0].seed.child(self.lessons).generator()
            if network := self.rules[0].select_network(required, examples, rng):
                architecture = Architecture(tuple(network.sizes[:-1]), network.autoregressive)
                self._allocate_parameters(architecture, is_selected=True)
                self.parameters[:] = network.parameters
        network = self.network
        for rule in self.rules:
            rule.train(network, examples, rule.seed.child(self.lessons).generator())
            rule.check_weights(network)
        self.lessons += 1

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.network.dream(count, Seed.drawn(rng))[-1].astype(np.uint8)

    def score(self, patterns: ArrayLike, samples: int, rng: np.random.Generator) -> LogProbability:
        patterns = self._validate_incomplete(patterns)
        samples = validate_integer("samples", samples, 1)
        with create_thread_mapper(self.context.threads) as mapper:
            return compute_log_likelihood(self.network, patterns, samples, Seed.drawn(rng), mapper)

    def predict_missing(
        self, patterns: ArrayLike, samples: int | None, rng: np.random.Generator
    ) -> Array:
        patterns, seed = self._validate_incomplete(patterns), Seed.drawn(rng)
        with create_thread_mapper(self.context.threads) as mapper:
            return compute_conditional_means(self.network, patterns, seed, mapper, samples)

    def compute_representation(self, examples: Any) -> Array:
        """Return the mean-field recognition probabilities: (patterns, units), top layer first.

        Args:
            examples: Zeros and ones, of shape (patterns, width).
        """
        means = [self.validate_patterns(examples).astype(np.float64)]
        for stage in self.network.recognition:
            # vecmat sums in the same order whatever the number of rows, and matmul does not.
            z = np.vecmat(means[0], stage.weights.astype(np.float64)) + stage.bias
            with np.errstate(over="ignore"):  # infinity gives the correct limit, 0
                means.insert(0, 1 / (1 + np.exp(-z)))
        return np.hstack(means[:-1])

    def encode(self, patterns: ArrayLike) -> Array:
        """Estimate each hidden unit's posterior probability.

        Args:
            patterns: Zeros and ones, of shape (patterns, width).

        Returns:
            Probabilities of shape (patterns, units), top layer first.
        """
        seed = self.seed.child("encode")
        return self._compute_posterior_mean(patterns, seed, lambda s, _: np.hstack(s[:-1]))

    def reconstruct(self, patterns: ArrayLike, rng: np.random.Generator) -> Array:
        def compute_visible_probabilities(states: States, p: PassResult) -> Array:
            probabilities: Array = states[-1].repeat(_POSTERIOR_SAMPLES, axis=0) - p.errors[-1]
            return probabilities

        seed = Seed.drawn(rng)
        return self._compute_posterior_mean(patterns, seed, compute_visible_probabilities)

    def receptive_fields(self) -> Array:
        return self.network.generative[-1].weights.copy()

    def exhibits(self) -> Sequence[Exhibit]:
        return [exhibit for rule in self.rules for exhibit in rule.exhibits()]

    def _allocate_parameters(
        self, architecture: Architecture, *, is_selected: bool = False
    ) -> None:
        """Set the architecture, with zero weights. Raise `UserError` if there are too many."""
        self.sizes = (*architecture.hidden, self.width)
        self.autoregressive, self.is_selected = architecture.autoregressive, is_selected
        parameter_count = count_parameters(self.sizes, self.autoregressive)
        if parameter_count > MAX_PARAMETERS:
            raise UserError(
                f"{self.key}.hidden={list(architecture.hidden)} with width={self.width} has "
                f"{parameter_count:,} weights; the limit is {MAX_PARAMETERS:,}."
            )
        self.parameters = np.zeros(parameter_count, np.float32)

    def _validate_incomplete(self, patterns: ArrayLike) -> Array:
        """Convert `patterns` as `validate_patterns` does, but allow `MISSING_BIT` in uint8."""
        if (
            type(patterns) is not np.ndarray
            or patterns.dtype != np.uint8
            or patterns.max(initial=0) < MISSING_BIT
        ):
            return self.validate_patterns(patterns)
        rows = self.validate_patterns(np.where(patterns == MISSING_BIT, 0, patterns))
        return patterns.reshape(rows.shape)

    def _compute_posterior_mean(
        self, patterns: ArrayLike, seed: Seed, compute_values: Callable[[States, PassResult], Array]
    ) -> Array:
        """Estimate the mean of `compute_values`, in [0, 1], under p(h | x) for each pattern."""
        network, patterns = self.network, self.validate_patterns(patterns)

        def compute_block_mean(block: Array) -> Array:
            states, q = network.recognise(block, _POSTERIOR_SAMPLES, seed, seed_by_content=True)
            p = network.assess(network.generative, states, validate=False)
            log_weights = p.log_probability - q.log_probability
            weights = normalize_log_weights(log_weights, _POSTERIOR_SAMPLES)[0]
            weights, values = weights.reshape(-1, _POSTERIOR_SAMPLES), compute_values(states, p)
            means: Array = np.vecmat(weights, values.reshape(*weights.shape, values.shape[1]))
            return means

        # Equal patterns get equal samples, so each distinct pattern is computed once.
        packed = np.packbits(patterns, axis=1)
        _, first_indices, inverse_indices = np.unique(
            packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        distinct = patterns[first_indices]
        blocks = np.array_split(distinct, len(distinct) // _POSTERIOR_BLOCK_SIZE + 1)
        with create_thread_mapper(self.context.threads) as mapper:
            means: Array = np.concatenate(list(mapper(compute_block_mean, blocks))).clip(0, 1)
        return means.take(inverse_indices, axis=0)
