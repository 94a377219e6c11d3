"""Reweighted wake-sleep: the loop over epochs, with validation and checkpoints."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from laminae import Array, Config, Curves, Examples, Exhibit, Line, Seed, Table
from laminae_plugins.helmholtz.network import Network
from laminae_plugins.helmholtz.rule import Rule
from laminae_plugins.helmholtz.rules import selection
from laminae_plugins.helmholtz.rules.trainer import RwsTrainer, initialize_parameters
from laminae_plugins.helmholtz.threads import create_thread_mapper

_Fraction = Annotated[float, Field(ge=0, lt=1)]
_Penalty = Annotated[float, Field(ge=0)]
_Auto = Literal["auto"]
_MAX_VALID_PATTERNS = 4000
_DEFAULT_BUDGET_NS = 60e9


class RwsConfig(Config):
    """Settings of `ReweightedWakeSleep`. "auto" is selected with the layer, or else the default."""

    samples: int = Field(
        5,
        ge=1,
        le=10**4,
        title="Importance samples",
        description="K: hidden samples for each pattern.",
    )
    batch_size: Annotated[int, Field(ge=1, le=10**6)] | _Auto = Field(
        25, title="Batch size", description="Patterns in a minibatch."
    )
    epochs: int | None = Field(
        None,
        ge=0,
        le=10**7,
        title="Epochs",
        description="Maximum epochs. Default: about a minute, from the sizes.",
    )
    patience: int | None = Field(
        20, ge=1, description="Stop after this many validations without improvement. null: never."
    )
    rate: Annotated[float, Field(gt=0, le=10**9)] | _Auto = Field(
        0.003, title="Learning rate", description="Adam's step size."
    )
    beta1: _Fraction = Field(0.9, description="Adam's decay rate of the first moment.")
    beta2: _Fraction = Field(0.999, description="Adam's decay rate of the second moment.")
    epsilon: float = Field(1e-8, gt=0, description="Constant added to Adam's denominator.")
    averaging: _Fraction = Field(
        0.999, description="Decay rate of the moving average of the weights, which is the result."
    )
    recognition: Literal["wake", "sleep", "both"] = Field(
        "both", description="The gradient that trains the recognition network."
    )
    l1: _Penalty | _Auto = Field(
        0.0, title="L1 penalty", description="L1 penalty (Laplace prior) on generative weights."
    )
    l2: _Penalty | _Auto = Field(
        0.0, title="L2 penalty", description="Precision of a Gaussian prior on generative weights."
    )
    lateral_l1: _Penalty | _Auto = Field(
        0.0, title="Lateral L1 penalty", description="As l1, for the weights within a layer."
    )
    lateral_l2: _Penalty = Field(
        0.0, title="Lateral L2 penalty", description="As l2, for the weights within a layer."
    )
    l1_concavity: _Penalty | _Auto = Field(
        0.0,
        title="L1 concavity",
        description="c: both L1 penalties apply to log(1 + c|w|) / c. 0: they apply to |w|.",
    )
    prune: _Fraction = Field(
        0.05, description="A sample of weight w < prune is kept with probability w / prune."
    )
    valid_samples: int = Field(
        50, ge=1, le=10**6, description="Importance samples for each validation pattern."
    )
    initial_bias: float = Field(-1.0, description="Initial bias of the hidden units.")


class ReweightedWakeSleep(Rule[RwsConfig]):
    """Weights several hidden samples of each pattern by importance, and optimizes with Adam.

    The result is the moving average of the weights with the lowest validation NLL, or the last
    one if there are no validation patterns. After each epoch it emits the event "epoch", with
    `train_nll` and, if it was measured, `valid_nll`.

    Attributes:
        history: A row for each validation: the epoch, the training NLL, and the validation NLL
            or NaN.
        selected_settings: The value that `select_network` gave to each "auto" field.
        comparison: The rows of its table of candidates, which is empty if it compared none.
    """

    learned = ("history",)
    accepts_missing = True

    @classmethod
    def example_config(cls, directory: Path) -> dict[str, object]:
        return {"epochs": 100}

    def setup(self) -> None:
        self.history: Array = np.empty((0, 3))
        self.selected_settings: dict[str, float] = {}
        self.comparison: list[tuple[str, ...]] = []

    def select_network(
        self, autoregressive: bool | None, examples: Examples, rng: np.random.Generator
    ) -> Network | None:
        if self.config.epochs is not None:
            return None
        seed = Seed.drawn(rng)
        patterns, valid = examples.hold_out(seed.child("hold_out").generator())
        if not len(valid):
            return None
        valid = rng.permutation(valid)[:_MAX_VALID_PATTERNS]
        auto_fields = [name for name, value in self.config if value == "auto"]
        settings = self._get_settings()
        candidates = selection.create_candidates(
            patterns, autoregressive, auto_fields, settings["batch_size"]
        )
        with create_thread_mapper(self.context.threads) as mapper:
            trials = selection.rank_candidates(
                candidates, settings, patterns, valid, seed, mapper, self.progress
            )
        self.comparison = [trial.format_row() for trial in trials]
        self.selected_settings = trials[0].candidate.settings
        return trials[0].best_network

    def get_selected_settings(self) -> Mapping[str, float]:
        return self.selected_settings

    def find_disabling_setting(self) -> str | None:
        return "epochs" if self.config.epochs == 0 else None

    def train(self, network: Network, examples: Examples, rng: np.random.Generator) -> None:
        config, seed = self.config, Seed.drawn(rng)
        patterns, valid = examples.hold_out(seed.child("hold_out").generator())
        if not network.parameters.any():
            initialize_parameters(network, patterns, config.initial_bias, rng)
        valid = rng.permutation(valid)[:_MAX_VALID_PATTERNS]
        trainer = RwsTrainer(network, self._get_settings(), patterns)
        budget_ns = selection.get_final_budget(patterns) if self.comparison else _DEFAULT_BUDGET_NS
        max_epochs = (
            trainer.estimate_epoch_budget(budget_ns) if config.epochs is None else config.epochs
        )
        interval = self._get_validation_interval(len(patterns), len(valid), max_epochs)

        best_parameters, history = network.parameters.copy(), np.empty((0, 3))
        state = {"best": best_parameters, "epoch": np.array(0), **trainer.state}
        checkpoint = self.checkpoint()
        if saved := checkpoint.load():
            history = saved["history"]
            for name, array in state.items():
                array[...] = saved[name]

        def validate_epoch(epoch: int, train_nll: float) -> float:
            """Append a row to `history`, update `best_parameters`, and return the NLL."""
            nonlocal history
            valid_nll = trainer.estimate_nll(valid, seed, mapper) if len(valid) else math.nan
            history = np.vstack([history, (epoch, train_nll, valid_nll)])
            if _count_validations_since_best(history) == 0:
                best_parameters[:] = trainer.average.parameters
            return valid_nll

        with create_thread_mapper(self.context.threads) as mapper:
            if self.comparison and not len(history):  # the selected weights may remain the best
                validate_epoch(0, trainer.estimate_nll(patterns[: len(valid)], seed, mapper))
            for epoch in range(int(state["epoch"]) + 1, max_epochs + 1):
                if _count_validations_since_best(history) >= (config.patience or math.inf):
                    break
                train_nll = trainer.train_epoch(patterns, seed.child(epoch), mapper, examples)
                self._check_training_nll(network, train_nll, epoch)
                metrics = {"train_nll": train_nll}
                is_validated = epoch % interval == 0 or epoch == max_epochs
                if is_validated and not math.isnan(valid_nll := validate_epoch(epoch, train_nll)):
                    metrics["valid_nll"] = valid_nll
                summary = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
                self.progress(f"epoch {epoch} of at most {max_epochs}: {summary}")
                if self.emit("epoch", epoch, metrics):
                    if not is_validated:
                        validate_epoch(epoch, train_nll)
                    break
                state["epoch"][...] = epoch
                if checkpoint.due:
                    checkpoint.save({**state, "history": history})
            else:
                if config.epochs is None and len(valid):
                    self._warn_if_still_improving(history)
        network.parameters[:], self.history = best_parameters, history

    def exhibits(self) -> Sequence[Exhibit]:
        if not len(self.history):
            return []
        epochs, train_nll, valid_nll = self.history.T.round(4)
        lines = [Line(f"training, K={self.config.samples}", epochs, train_nll)]
        if not np.isnan(valid_nll).all():
            lines.append(Line(f"validation, K={self.config.valid_samples}", epochs, valid_nll))
        curves = Curves("Learning curves", "Epoch", "NLL (nats)", lines)
        if not self.comparison:
            return [curves]
        note = (
            "Short trainings: successive halving, then variants of the best. The first candidate "
            "was then trained further."
        )
        return [curves, Table("Candidates", selection.TABLE_COLUMNS, self.comparison, note)]

    def _get_settings(self) -> dict[str, Any]:
        """Return every field's value, with "auto" replaced by its selection or its default."""
        settings = {
            name: RwsConfig.model_fields[name].default if value == "auto" else value
            for name, value in self.config
        }
        return settings | self.selected_settings

    def _get_validation_interval(self, train_count: int, valid_count: int, max_epochs: int) -> int:
        """Return the epochs between validations that keep them near a tenth of the total cost."""
        valid_cost = 3 * valid_count * self.config.valid_samples
        train_cost = train_count * (self.config.samples + 1)
        return max(1, min(math.ceil(valid_cost / train_cost), max_epochs // 10))

    def _check_training_nll(self, network: Network, train_nll: float, epoch: int) -> None:
        """Raise `UserError` if `train_nll` is NaN, or far above that of an untrained network."""
        if not train_nll < 10 * (network.sizes[-1] + sum(network.sizes)):
            evidence = f"the training NLL is {train_nll:.3g} in epoch {epoch}"
            raise self.create_divergence_error(evidence)

    def _warn_if_still_improving(self, history: Array) -> None:
        """Log a warning if the last validation was the best."""
        if _count_validations_since_best(history) == 0:
            logging.getLogger("laminae").warning(
                "seed %d: still improving after %d epochs. Set %s.epochs to allow more.",
                self.context.seed,
                history[-1, 0],
                self.key,
            )


def _count_validations_since_best(history: Array) -> int:
    """Return the number of rows after the lowest validation NLL, or 0 if none was measured."""
    if not len(history) or math.isnan(history[0, 2]):
        return 0
    return len(history) - 1 - int(np.nanargmin(history[:, 2]))
