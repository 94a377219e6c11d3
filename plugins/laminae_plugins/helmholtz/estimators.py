"""The Helmholtz machine with scikit-learn's API. Importing this module imports scikit-learn."""

# ruff: noqa: N803, N806  (scikit-learn fixes the name X)

import dataclasses
import numbers
import os
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from laminae import MISSING_BIT, Array, Examples, ExampleSpec, UserError, build, validate_integer
from laminae_plugins.helmholtz.machine import Helmholtz

type _RandomState = int | np.random.RandomState | None
type _AutoFloat = float | Literal["auto"]

_RULE_FIELDS = ("epochs", "rate", "samples", "batch_size", "l1", "l2", "lateral_l1", "l1_concavity")
_EPOCHS_WITHOUT_VALIDATION = 200


# scikit-learn reads the parameters from the signature of __init__, which dataclass generates.
@dataclasses.dataclass(eq=False, repr=False)
class _HelmholtzModel(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """The parameters, training and scores that the estimator and the imputer share."""

    hidden: Sequence[int] | Literal["auto"] = "auto"
    _: dataclasses.KW_ONLY
    autoregressive: bool | Literal["auto"] = "auto"
    epochs: int | None = None
    rate: _AutoFloat = "auto"
    samples: int = 5
    batch_size: int | Literal["auto"] = "auto"
    l1: _AutoFloat = "auto"
    l2: _AutoFloat = "auto"
    lateral_l1: _AutoFloat = "auto"
    l1_concavity: _AutoFloat = "auto"
    importance_samples: int = 500
    binarize: float | None = None
    n_jobs: int | None = None
    random_state: _RandomState = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "layer_")

    def fit(self, X: ArrayLike, y: object = None, *, X_val: ArrayLike | None = None) -> Self:
        """Train a new machine by reweighted wake-sleep.

        Args:
            X: Zeros and ones of shape (rows, features), with NaN in missing cells.
            y: Ignored.
            X_val: Validation rows. By default, a tenth of `X` if it has at least 50 rows.

        Returns:
            This estimator.

        Raises:
            UserError: A parameter is invalid, or a cell is not 0, 1 or missing.
        """
        self.__dict__.pop("layer_", None)
        validate_integer("importance_samples", self.importance_samples, 1)
        values = self._validate_values(X, reset=True)
        rows, max_value = self._convert_to_bits(values), float(np.nanmax(values, initial=1))
        valid = None if X_val is None else self._validate_rows(X_val)
        examples = Examples(rows, rows.shape[1], valid)
        rule = {field: getattr(self, field) for field in _RULE_FIELDS}
        if self.epochs is None and not len(examples.hold_out(np.random.default_rng(0))[1]):
            rule["epochs"] = _EPOCHS_WITHOUT_VALIDATION
        layer = build(
            Helmholtz,
            seed=_get_seed(self.random_state),
            width=examples.width,
            hidden=self.hidden,
            autoregressive=self.autoregressive,
            rule={"name": "rws", **rule},
        )
        self._set_thread_count(layer).learn(examples)
        layer.column_names = tuple(map(str, getattr(self, "feature_names_in_", ())))
        if self.binarize is not None:
            schema = _create_input_schema(layer, float(self.binarize), max_value)
            layer.context = dataclasses.replace(layer.context, input_schema=schema)
        self.layer_ = layer
        return self

    def score_samples(self, X: ArrayLike) -> Array:
        """Return the log-probability of each row's observed cells, in nats: float64 (rows,).

        Args:
            X: Rows of shape (rows, features), with NaN for a missing cell.
        """
        layer, rows = self._get_layer(), self._validate_rows(X)
        return layer.log_probability(rows, self.importance_samples, allow_missing=True).values

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return the mean of `score_samples`, which a parameter search maximizes.

        Args:
            X: Rows of shape (rows, features), with NaN for a missing cell.
            y: Ignored. It exists for compatibility with scikit-learn.
        """
        return float(self.score_samples(X).mean())

    def _get_layer(self) -> Helmholtz:
        """Return the trained machine, or raise `NotFittedError`."""
        check_is_fitted(self)
        return self._set_thread_count(self.layer_)

    def _set_thread_count(self, layer: Helmholtz) -> Helmholtz:
        """Let `layer` and its rule use `n_jobs` threads, and return it."""
        thread_count = validate_integer("n_jobs", self.n_jobs or 1, -1)
        if thread_count == -1:
            thread_count = os.process_cpu_count() or 1
        for _, part in layer.iter_parts():
            part.context = dataclasses.replace(part.context, threads=thread_count)
        return layer

    def _validate_rows(self, X: Any) -> Array:
        """Check `X` against the training columns. Return float32 zeros, ones and NaN."""
        return self._convert_to_bits(self._validate_values(X, reset=False))

    def _validate_values(self, X: Any, *, reset: bool) -> Array:
        """Check the columns of `X`, or record them if `reset`. Return a dense float64 array."""
        if np.ma.isMaskedArray(X):  # validate_data would discard the mask
            X = np.ma.filled(X.astype(np.float64), np.nan)
        elif hasattr(X, "columns") and hasattr(X, "notna") and any(t.kind == "O" for t in X.dtypes):
            X = X.astype(object).where(X.notna(), np.nan)  # validate_data cannot convert pd.NA
        rows = validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype=np.float64,
            ensure_all_finite="allow-nan",
        )
        return np.asarray(rows.toarray() if hasattr(rows, "toarray") else rows)

    def _convert_to_bits(self, rows: Array) -> Array:
        """Apply `binarize`, and return float32 zeros, ones and NaN, or raise `UserError`."""
        if self.binarize is not None:
            if not isinstance(self.binarize, numbers.Real) or not np.isfinite(self.binarize):
                raise UserError(
                    f"binarize={self.binarize!r} is invalid; expected a number or None."
                )
            rows = np.where(np.isnan(rows), np.nan, rows > self.binarize)
        try:
            patterns = ExampleSpec("binary", rows.shape[1:]).validate_incomplete_rows(rows, "X")
        except UserError as error:
            raise UserError(f"{error} Set binarize to a threshold for other values.") from None
        return np.where(patterns == MISSING_BIT, np.float32("nan"), patterns)


class HelmholtzEstimator(ClassNamePrefixFeaturesOutMixin, _HelmholtzModel):  # type: ignore[misc]
    """A density estimator and feature extractor for binary tables, which may have missing cells.

    If `hidden` is "auto" and `epochs` is None, `fit` selects every "auto" parameter on the
    validation rows. Otherwise "auto" means hidden=(10, 50, 150), no autoregressive weights,
    rate=0.003, batch_size=25 and no penalty.

    Args:
        hidden: The number of units in each hidden layer, top first.
        autoregressive: Whether a generative unit has the earlier units of its layer as inputs.
        epochs: The maximum number of epochs. By default it follows from the sizes.
        rate: Adam's step size.
        samples: Hidden samples for each row in training.
        batch_size: Rows in a minibatch.
        l1: The L1 penalty on generative weights.
        l2: The L2 penalty on generative weights.
        lateral_l1: The L1 penalty on autoregressive weights.
        l1_concavity: c, if both L1 penalties apply to log(1 + c|w|) / c. With 0 they apply to |w|.
        importance_samples: Samples for each row in `score_samples`, unless it is exact.
        binarize: Values above this become 1, and others 0. None refuses values but 0, 1 and NaN.
        n_jobs: The number of threads; -1 for all cores. It does not change results.
        random_state: The machine's seed, or a `RandomState` to draw it from.

    Attributes:
        layer_: The trained `Helmholtz`, which `laminae.save` can write with its column names
            and `binarize`.
        n_features_in_: The number of columns.
        feature_names_in_: Their names, after `fit` on a data frame.
    """

    @property
    def _n_features_out(self) -> int:
        return sum(self.layer_.sizes[:-1])

    def transform(self, X: ArrayLike) -> Array:
        """Return the hidden units' recognition probabilities: float64 (rows, units), top first.

        Missing cells are imputed first.

        Args:
            X: Rows of shape (rows, features), with NaN for a missing cell.
        """
        layer, rows = self._get_layer(), self._validate_rows(X)
        return layer.represent(layer.impute(rows) if np.isnan(rows).any() else rows)

    def sample(self, n_samples: int = 1, random_state: _RandomState = None) -> Array:
        """Draw rows from the model.

        Args:
            n_samples: The number of rows.
            random_state: The seed. By default, the estimator's `random_state`.

        Returns:
            Bits, whatever `binarize` is: uint8 (n_samples, features).

        Raises:
            NotFittedError: `fit` has not been called.
            UserError: `n_samples` is not a non-negative integer.
        """
        layer = self._get_layer()
        seed = _get_seed(self.random_state if random_state is None else random_state)
        count = validate_integer("n_samples", n_samples, 0)
        return layer.draw_samples(count, np.random.default_rng(seed))


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class HelmholtzImputer(OneToOneFeatureMixin, _HelmholtzModel):  # type: ignore[misc]
    """Fills the missing cells of a binary table, conditioned on each row's observed cells.

    It has the parameters and attributes of `HelmholtzEstimator`, and one more.

    Args:
        probabilities: Whether `transform` fills in P(cell = 1), instead of 0 or 1.
    """

    probabilities: bool = False

    def transform(self, X: ArrayLike) -> Array:
        """Return `X` with its missing cells filled: float64 (rows, features).

        Args:
            X: Rows of shape (rows, features), with NaN for a missing cell.
        """
        layer, rows = self._get_layer(), self._validate_rows(X)
        return layer.impute(rows, self.probabilities).astype(np.float64)


def _create_input_schema(layer: Helmholtz, threshold: float, max_value: float) -> dict[str, Any]:
    """Return the input schema "table" of docs/formats.md, by which commands binarize a table."""
    layout = {
        "indices": list(range(layer.width)),
        "column_count": layer.width,
        "names": list(layer.column_names) or None,
    }
    binarization = {"method": "threshold", "white": max_value, "threshold": threshold}
    return {"table": {"layout": layout, "binarization": binarization}}


def _get_seed(random_state: _RandomState) -> int:
    """Return `random_state` if it is an integer, else a seed drawn as scikit-learn does."""
    generator = check_random_state(random_state)
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(generator.randint(2**31 - 1))
