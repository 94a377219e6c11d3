"""`WrapperSelector`: a selector that changes the input or output of another selector."""

from collections.abc import Sequence
from typing import Any, ClassVar

from laminae._components.config import Config
from laminae._components.errors import UserError
from laminae._components.slots import Slot
from laminae._interfaces.selector import Choice, Selector, Step
from laminae._interfaces.sparse import collect_output, validate_output
from laminae._jit.kernel import Array
from laminae._sparse.activity import Activity, IndexLike

_SLOT_NAME = "selector"


class WrapperSelector[C: Config](Selector[C]):
    """Delegates to the selector in its slot `selector`, and transforms its input or output.

    Write `transform_input` or `transform_output` for one episode, or their `_batch` forms. Both
    apply in inference only: learning is forwarded unchanged. The transformed output becomes the
    inner selector's previous activity. To give the slot a default, redeclare `slots`::

        class KeepSupported(WrapperSelector[Config]):
            slots = (Slot("selector", Selector, "my_default"),)

            def transform_output(self, step: Step, choice: Choice) -> Choice:
                return Choice(np.intersect1d(choice.active, step.supported))

    A wrapper has no distal segments, so its config must not be a `SelectorConfig`. Its votes are
    those of the inner selector.

    Attributes:
        inner: The wrapped selector.
    """

    config_type: ClassVar[type[Config]] = Config
    slots: ClassVar[tuple[Slot[Any], ...]] = (Slot(_SLOT_NAME, Selector),)

    def _prepare(self) -> None:
        """Build the inner selector, with the sizes of the wrapper."""
        if self._has_segments:
            raise UserError(
                f"{self.config_type.__name__} subclasses SelectorConfig, but the wrapper "
                f"{self.label} has no distal segments. Subclass Config."
            )
        slots = {slot.name: slot for slot in self.get_slots()}
        if _SLOT_NAME not in slots:
            raise UserError(f"{self.label} has the slots {list(slots)}; expected {_SLOT_NAME!r}.")
        self.inner: Selector[Any] = self.build(
            slots[_SLOT_NAME],
            cell_count=self.cell_count,
            code_size=self.code_size,
            lateral_widths=self.lateral_widths,
        )

    def transform_input(self, step: Step) -> IndexLike:
        """Transform the inner selector's input in one episode. By default, change nothing.

        Args:
            step: The wrapper's own input.

        Returns:
            The indices of the supported cells that the inner selector receives.
        """
        return step.supported

    def transform_output(self, step: Step, choice: Choice) -> Choice:
        """Return the wrapper's output in one episode.

        Args:
            step: The wrapper's own input, before `transform_input`.
            choice: The inner selector's output. Its `active` and `sent` are both index arrays.
        """
        return choice

    def transform_input_batch(
        self, supported: Activity, lateral: Sequence[Activity]
    ) -> tuple[Activity, Sequence[Activity]]:
        """Transform the inner selector's input in every episode, by default with `transform_input`.

        Args:
            supported: The cells with feedforward support.
            lateral: The cells that each other column sent in the last step.

        Returns:
            The supported cells and the lateral inputs that the inner selector receives, with the
            widths and number of episodes of the arguments.

        Raises:
            ContractError: The output of `transform_input` is not indices below `cell_count`.
        """
        if type(self).transform_input is WrapperSelector.transform_input:
            return supported, lateral
        rows = map(self.transform_input, self._iter_steps(supported, lateral))
        return collect_output(self, "transform_input", rows, self.cell_count), lateral

    def transform_output_batch(
        self, supported: Activity, lateral: Sequence[Activity], active: Activity, sent: Activity
    ) -> tuple[Activity, Activity]:
        """Return the wrapper's active cells and sent cells in every episode.

        Args:
            supported: The wrapper's own supported cells, before `transform_input_batch`.
            lateral: The wrapper's own lateral inputs.
            active: The inner selector's active cells.
            sent: The inner selector's sent cells.
        """
        if type(self).transform_output is WrapperSelector.transform_output:
            return active, sent
        steps = self._iter_steps(supported, lateral)
        choices = map(self.transform_output, steps, map(Choice, active, sent))
        return self._collect_choices("transform_output", choices)

    def choose_batch(
        self, supported: Activity, lateral: Sequence[Activity]
    ) -> tuple[Activity, Activity]:
        self._copy_activity_to_inner()
        inner_supported, inner_lateral = self.transform_input_batch(supported, lateral)
        for signal, width in zip(
            (inner_supported, *inner_lateral), (self.cell_count, *self.lateral_widths), strict=False
        ):
            validate_output(self, "transform_input_batch", signal, supported.episodes, width)
        self.inner.touch_step_count = self.touch_step_count
        active = self.inner.infer(inner_supported, inner_lateral)
        return self.transform_output_batch(supported, lateral, active, self.inner.sent)

    def count_votes(self, lateral: Sequence[Activity]) -> Array:
        self._copy_activity_to_inner()
        return self.inner.count_votes(lateral)

    def begin(self, code: Activity) -> None:
        self.inner.begin(code)
        self.active, self.sent = self.inner.active, self.inner.sent

    def adapt(self, lateral: Sequence[Activity], sensed: bool) -> Activity:
        self._copy_activity_to_inner()
        cells = self.inner.learn(lateral, sensed)
        self.active, self.sent = self.inner.active, self.inner.sent
        return cells

    def _copy_activity_to_inner(self) -> None:
        """Make the wrapper's last output the previous activity of the inner selector."""
        self.inner.active, self.inner.sent = self.active, self.sent
