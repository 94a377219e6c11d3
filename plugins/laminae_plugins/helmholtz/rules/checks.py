"""The conformance checks of the `rule` kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from laminae import Examples, UserError
from laminae.testing import (
    CheckHarness,
    ComponentUnderTest,
    are_equal,
    create_common_checks,
    require,
)
from laminae_plugins.helmholtz.likelihood import compute_exact_log_likelihood
from laminae_plugins.helmholtz.network import Network, count_parameters

_SIZES = (2, 3, 6)
_PATTERNS = np.array([[1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 1, 0]] * 20, np.uint8)


class _RuleHarness(CheckHarness):
    """Runs a rule on small networks. Its output is their trained parameters."""

    def run(self, component: Any, episodes: Sequence[int], *, empty: bool = False) -> list[Any]:
        return [network.parameters for network in self.train_networks(component)]

    def get_training_effect(self, component: Any) -> Any:
        return self.run(component, ())

    def train_networks(self, rule: Any, visible_bias: float = 0.0) -> list[Network]:
        """Train a plain and an autoregressive network. The rule may refuse one of the two."""
        networks: list[Network] = []
        for autoregressive in (False, True):
            parameters = np.zeros(count_parameters(_SIZES, autoregressive), np.float32)
            network = Network(_SIZES, autoregressive, parameters)
            network.generative[-1].bias[:] = visible_bias
            examples = Examples(_PATTERNS, _SIZES[-1])
            self.watch(examples.train)
            try:
                rule.train(network, examples, np.random.default_rng(0))
            except UserError:
                if autoregressive and not networks:
                    raise
                continue
            require(np.isfinite(parameters).all(), "It leaves weights that are not finite.")
            networks.append(network)
        return networks


def training_raises_the_likelihood(target: ComponentUnderTest) -> None:
    """Check that the trained likelihood exceeds that of a network whose weights are all zero."""
    uniform_log_likelihood = _SIZES[-1] * np.log(0.5)
    for network in _RuleHarness(target).train_networks(target.build()):
        require(
            not any(np.tril(stage.lateral).any() for stage in network.generative),
            "Probabilities no longer sum to 1. Keep lateral weights above the diagonal.",
        )
        log_likelihood = compute_exact_log_likelihood(network, _PATTERNS).values.mean()
        require(
            log_likelihood > 0.95 * uniform_log_likelihood,
            "It learns nothing. Change network.parameters in place, by gradient ascent.",
        )


def training_starts_from_the_given_weights(target: ComponentUnderTest) -> None:
    """Check that the rule does not discard a warm start or an earlier training."""
    first, second = (
        _RuleHarness(target).train_networks(target.build(), visible_bias)[0]
        for visible_bias in (-1, 1)
    )
    require(
        not are_equal(first.parameters, second.parameters),
        "It discards the weights that it is given. Initialize them only if they are all zero.",
    )


CHECKS = [
    *create_common_checks(_RuleHarness, episodic=False),
    training_raises_the_likelihood,
    training_starts_from_the_given_weights,
]
