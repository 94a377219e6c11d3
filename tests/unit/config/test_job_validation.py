import pytest

import laminae

NOISE = laminae.Slot("noise", laminae.Fault, "limited", after_training=True)
INNER = laminae.Slot("inner", laminae.Fault, "false_negative")


class LimitedConfig(laminae.Config):
    level: int = 0


class Limited(laminae.Fault[LimitedConfig]):
    def setup(self):
        if self.config.level == self.width:
            raise laminae.UserError("the part refuses this level")


class Stacked(laminae.Fault[LimitedConfig]):
    slots = (INNER,)

    def setup(self):
        for index in range(self.config.level + 1):
            self.build(INNER, index, width=self.width)


class OwnerConfig(laminae.Config):
    refused_level: int | None = None


class Owner(laminae.Task[OwnerConfig]):
    slots = (NOISE,)
    metrics = (laminae.Metric("y", "Y", headline=True),)

    def setup(self):
        noise, refused_level = self.build(NOISE, width=9), self.config.refused_level
        if refused_level is not None and noise.config.level == refused_level:
            raise laminae.UserError("the owner refuses this level")

    def get_recordable_signals(self):
        return ["trace"] if self.parts["noise"].config.level < 8 else []

    def train(self): ...

    def evaluate(self):
        return laminae.Result({"y": 1})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("noise.level=range(10)", "the part refuses"),
        ("noise.level=range(9) task.refused_level=8", "the owner refuses"),
        ("noise.level=range(9) record=[trace]", "has no signal trace"),
    ],
)
def test_last_job_of_a_sweep_over_an_after_training_part_is_refused(run, overrides, message):
    laminae.register("limited", Limited)
    laminae.register("owner", Owner)
    with pytest.raises(laminae.UserError, match=message):
        run(f"task=owner {overrides}")


def test_variant_that_only_the_last_job_builds_is_accepted(run):
    laminae.register("limited", Limited)
    laminae.register("stacked", Stacked)
    laminae.register("owner", Owner)
    rows = run("task=owner noise=stacked noise.level=range(5) noise.inner.4.probability=0.5")
    assert [row["y"] for row in rows] == [1] * 5
