"""Feedforward support through proximal synapses."""

from pydantic import Field

from laminae import Activity, Overlap, Pooler, Segments, SynapseConfig


class FeedforwardConfig(SynapseConfig):
    """Settings of `FeedforwardPooler`."""

    threshold: Overlap = Field(
        10, description="Connected synapses from active inputs that support a cell."
    )


class FeedforwardPooler(Pooler[FeedforwardConfig]):
    """Supports each cell whose proximal segment reaches the threshold.

    Attributes:
        proximal: One segment for each cell.
    """

    learned = ("proximal",)

    def setup(self) -> None:
        self.proximal = Segments(self.cell_count, self.input_width, self.config, self.seed)

    def adapt(self, cells: Activity, inputs: Activity, candidates: Activity) -> None:
        self.proximal.learn(cells, inputs, candidates)

    def support_batch(self, inputs: Activity) -> Activity:
        return self.proximal.find_active(inputs)
