"""A restricted Boltzmann machine, in plain NumPy."""

import numpy as np
from pydantic import Field
lazy from scipy import special

from laminae import Array, Config, Examples, GenerativeLayer, LogProbability


class RbmConfig(Config):
    """Settings of `Rbm`."""

    units: int = Field(8, ge=1, le=14, description="Hidden units. All their states are summed.")
    steps: int = Field(4000, ge=1, description="Minibatches to learn from.")
    batch_size: int = Field(50, ge=1, description="Patterns in a minibatch.")
    rate: float = Field(0.2, gt=0, description="Learning rate.")


class Rbm(GenerativeLayer[RbmConfig]):
    """A restricted Boltzmann machine that is small enough for an exact likelihood and gradient."""

    learned = ("weights", "visible_bias", "hidden_bias")

    def setup(self) -> None:
        units = self.config.units
        self.weights: Array = self.seed.generator().normal(0, 0.1, (units, self.width))
        self.visible_bias: Array = np.zeros(self.width)
        self.hidden_bias: Array = np.zeros(units)
        self._hidden_states: Array = np.arange(2**units)[:, None] >> np.arange(units) & 1

    def fit(self, examples: Examples) -> None:
        rng, rate, states = (
            self.seed.child("fit").generator(),
            self.config.rate,
            self._hidden_states,
        )
        for _ in range(self.config.steps):
            visible = examples.draw(self.config.batch_size, rng)
            hidden = self.encode(visible)
            prior = special.softmax(self._compute_hidden_log_weights())[:, None]
            model_visible = prior * special.expit(states @ self.weights + self.visible_bias)
            self.weights += rate * (hidden.T @ visible / len(visible) - states.T @ model_visible)
            self.visible_bias += rate * (visible.mean(axis=0) - model_visible.sum(axis=0))
            self.hidden_bias += rate * (hidden.mean(axis=0) - (prior * states).sum(axis=0))

    def encode(self, patterns: Array) -> Array:
        hidden: Array = special.expit(patterns @ self.weights.T + self.hidden_bias)
        return hidden

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        prior = special.softmax(self._compute_hidden_log_weights())
        hidden = self._hidden_states[rng.choice(len(prior), count, p=prior)]
        probabilities: Array = special.expit(hidden @ self.weights + self.visible_bias)
        return (rng.random(probabilities.shape) < probabilities).astype(np.uint8)

    def score(self, patterns: Array, samples: int, rng: np.random.Generator) -> LogProbability:
        hidden_terms = np.logaddexp(0, patterns @ self.weights.T + self.hidden_bias).sum(axis=1)
        log_partition = special.logsumexp(self._compute_hidden_log_weights())
        return LogProbability(patterns @ self.visible_bias + hidden_terms - log_partition)

    def receptive_fields(self) -> Array:
        return self.weights

    def _compute_hidden_log_weights(self) -> Array:
        """Return the unnormalized log-probability of each hidden state."""
        visible_terms = np.logaddexp(0, self._hidden_states @ self.weights + self.visible_bias)
        log_weights: Array = self._hidden_states @ self.hidden_bias + visible_terms.sum(axis=1)
        return log_weights
