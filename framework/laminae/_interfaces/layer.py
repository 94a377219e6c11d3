"""The `Layer` interface: a model that learns from a world, and represents its examples."""

from abc import ABC
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from laminae._components.component import Component
from laminae._components.config import Config
from laminae._components.context import Context
from laminae._components.errors import UserError
from laminae._interfaces.result import Exhibit
from laminae._interfaces.world import ROW_TYPES, ExampleSpec, World
from laminae._jit.kernel import Array

_PROBE_COUNT = 8  # examples that are computed twice, to detect a dependence on the batch


class Layer[C: Config](Component[C], ABC):
    """A model. Set `accepts` and `learned`, and write `learn_world` and `compute_representation`.

    Callers use `learn_world` and `represent`. `GenerativeLayer` and `SensorimotorLayer` implement
    both, and add capabilities.

    Contract: an example's representation does not depend on the other examples in the call, and
    computing it changes nothing that was learned. If `represent` detects such a dependence, it
    passes the examples one at a time, which is slower.

    Attributes:
        accepts: The values of `ExampleSpec.type` that the layer can learn from.
        example_shape: The shape of one example, for a direct subclass to size itself in `setup`.
    """

    kind = "layer"
    accepts: ClassVar[tuple[str, ...]] = ("binary", "real")

    def __init__(
        self,
        config: C | None = None,
        context: Context | None = None,
        *,
        example_shape: Sequence[int] = (),
    ) -> None:
        self.example_shape = tuple(example_shape)
        super().__init__(config, context)

    @classmethod
    def get_build_arguments(cls, spec: ExampleSpec) -> dict[str, Any]:
        """Return the constructor's keyword arguments that size this layer for a world.

        Args:
            spec: The declaration of the world's examples.
        """
        return {"example_shape": spec.shape}

    @property
    def input_schema(self) -> Mapping[str, Any] | None:
        """For a layer from `load`, `World.get_input_schema` of the run that saved it, or None."""
        return self.context.input_schema

    def check_can_learn(self) -> None:
        """Check that training can learn something with the current config.

        A task calls this in `setup`. It is separate from the layer's own `setup`, so that a saved
        layer loads whatever its training settings were.

        Raises:
            UserError: In an override, if it cannot.
        """

    def check_world(self, world: World[Any]) -> None:
        """Check that the layer can take a world's examples. `Task.build_layer` calls this.

        Args:
            world: The world that the layer will learn from.

        Raises:
            UserError: In an override, if it cannot.
        """

    def describe_selection(self) -> str | None:
        """Return the settings that training selected on validation data, or None if it did not."""
        return None

    def learn_world(self, world: World[Any]) -> None:
        """Learn from a world's training split, and optionally its validation split.

        Args:
            world: A world whose `example_spec.type` is in `accepts`.

        Raises:
            ContractError: The layer does not override this method.
        """
        raise self.create_contract_error("a layer defines learn_world", "It does not.")

    def compute_representation(self, examples: Any) -> Array:
        """Map each example to a row of numbers, without changing what was learned.

        Args:
            examples: Examples of a type in `accepts`, as in `Dataset.examples`.

        Returns:
            Finite numbers of shape (examples, features).

        Raises:
            ContractError: The layer does not override this method.
        """
        raise self.create_contract_error("a layer defines compute_representation", "It does not.")

    def represent(self, examples: Any) -> Array:
        """Return the validated result of `compute_representation`.

        Args:
            examples: Examples of a type in `accepts`, as in `Dataset.examples`.

        Returns:
            Finite numbers of shape (examples, features).

        Raises:
            UserError: The layer cannot represent `examples`.
            ContractError: The representation has another shape, or is not finite.
        """
        shape = self.example_shape or getattr(examples, "shape", ())[1:]
        if shape and set(self.accepts) <= set(ROW_TYPES):
            row_type = "real" if "real" in self.accepts else "binary"
            examples = ExampleSpec(row_type, shape).validate_rows(examples)
        elif not hasattr(examples, "__len__"):
            raise UserError(f"examples={examples!r} is invalid; expected an array or a sequence.")
        return self._compute_features("compute_representation", examples)

    def _compute_features(self, method_name: str, examples: Any) -> Array:
        """Call the method that maps examples to features, and validate its result."""

        def compute_batch(batch: Any) -> Array:
            result = getattr(self, method_name)(batch)
            features = np.asarray(result.toarray() if hasattr(result, "toarray") else result)
            if features.ndim != 2 or len(features) != len(batch):
                detail = f"For {len(batch)} examples it returned shape {features.shape}."
            elif features.dtype.kind not in "biuf":
                detail = f"It returned dtype {features.dtype}."
            elif not np.isfinite(features).all():
                detail = "It returned NaN or infinity."
            else:
                return features
            raise self.create_contract_error(
                f"{method_name} returns finite numbers of shape (examples, features)", detail
            )

        return self._compute_independently(method_name, compute_batch, examples, _PROBE_COUNT)

    def _compute_independently(
        self, method_name: str, compute_batch: Callable[[Any], Array], examples: Any, probes: int
    ) -> Array:
        """Return `compute_batch(examples)`, with each row independent of the other examples.

        The last `probes` examples are computed again, as a smaller batch in reverse order. If
        their rows differ, as when a layer draws random numbers by position, every example is
        computed in a batch of its own.
        """

        def compute_subset(indices: Sequence[int]) -> Array:
            if isinstance(examples, np.ndarray):
                return compute_batch(examples[list(indices)])
            return compute_batch([examples[index] for index in indices])

        rows = compute_batch(examples)
        probe_indices = range(len(examples) - 1, 0, -1)[:probes]
        if not probe_indices or _are_close(compute_subset(probe_indices), rows[probe_indices]):
            return rows
        single_rows = [compute_subset([index]) for index in range(len(examples))]
        contract = f"the result of {method_name} for an example depends on that example alone"
        if len({row.shape for row in single_rows} | {rows[:1].shape}) > 1:
            raise self.create_contract_error(contract, "Its shape differs between calls.")
        if not all(_are_close(compute_subset([i]), single_rows[i]) for i in probe_indices):
            raise self.create_contract_error(
                contract, "Two calls with one example differ. Keep no generator between calls."
            )
        return np.concatenate(single_rows)

    def exhibits(self) -> Sequence[Exhibit]:
        """Return the layer's own tables and figures for the report, such as a learning curve."""
        return ()


def _are_close(first: Array, second: Array) -> bool:
    """Return whether two arrays are equal up to float32 rounding."""
    if first.shape != second.shape:
        return False
    return np.array_equal(first, second) or np.allclose(first, second, rtol=1e-5, atol=1e-5)
