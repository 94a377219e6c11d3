"""The `Rule` interface: a training algorithm for a Helmholtz machine."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from laminae import Component, Config, Examples, Exhibit, UserError
from laminae_plugins.helmholtz.network import Network

_MAX_WEIGHT = 1e6


class Rule[C: Config](Component[C], ABC):
    """A training algorithm for a Helmholtz machine. Write `train`.

    Contract: `train` changes `network.parameters` in place, leaves them finite, and starts from
    their current values, unless they are all zero. It draws random numbers from `rng` alone.

    Attributes:
        accepts_missing: Whether `train` handles patterns that contain `MISSING_BIT`.
    """

    kind = "rule"
    accepts_missing: ClassVar[bool] = False

    @abstractmethod
    def train(self, network: Network, examples: Examples, rng: np.random.Generator) -> None:
        """Train a network, for as long as the config specifies.

        Args:
            network: The network, whose parameters are updated in place.
            examples: The training and validation patterns.
            rng: The source of all randomness in training.
        """

    def select_network(
        self, autoregressive: bool | None, examples: Examples, rng: np.random.Generator
    ) -> Network | None:
        """Select an architecture on validation data, for a machine with hidden="auto".

        Args:
            autoregressive: The required value, or None if the rule may select it.
            examples: What `train` will then receive.
            rng: A generator in the state that `train` will then receive.

        Returns:
            The network that `train` then continues, or None for the machine's fixed default.
        """
        return None

    def get_selected_settings(self) -> Mapping[str, float]:
        """Return the value of each field of this rule that `select_network` has selected."""
        return {}

    def find_disabling_setting(self) -> str | None:
        """Return the name of a field whose value makes this rule learn nothing, if there is one."""
        return None

    def exhibits(self) -> Sequence[Exhibit]:
        """Return tables and figures of the last training, such as its learning curve."""
        return ()

    def create_divergence_error(self, evidence: str) -> UserError:
        """Return the error that stops a diverged training.

        Args:
            evidence: A clause that names the observed value, such as "a weight has reached 1e+07".
        """
        return UserError(f"Training diverged: {evidence}. Lower the rate of {self.key}.")

    def check_weights(self, network: Network) -> None:
        """Check that training has not diverged.

        Args:
            network: The network that is being trained.

        Raises:
            UserError: A weight is NaN, or its magnitude is 1e6 or more.
        """
        if not (max_weight := np.abs(network.parameters).max()) < _MAX_WEIGHT:
            raise self.create_divergence_error(f"a weight has reached {max_weight:.3g}")
