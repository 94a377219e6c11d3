"""Selectors without segments, and selectors that wrap another."""

import numpy as np
import pytest

import laminae
from laminae import Activity, Choice, Config, Selector, SelectorConfig, Slot, WrapperSelector

CELL_COUNT = 200
CODES = [range(40), range(40, 80)]


class PassThrough(Selector[Config]):
    def choose(self, step):
        assert not step.votes.any()
        return Choice(step.supported)


class Transparent(WrapperSelector[Config]):
    slots = (Slot("selector", Selector, "standard"),)


def train_selector(name, **settings):
    selector = laminae.build(
        f"selector/{name}", cell_count=CELL_COUNT, lateral_widths=[CELL_COUNT], **settings
    )
    for code in CODES:
        selector.declare(code)
        for _ in range(3):
            assert selector.learn([code])[0].tolist() == list(code)
    selector.reset()
    return selector


def test_selector_with_plain_config_has_no_segments():
    laminae.register("pass_through", PassThrough)
    selector = train_selector("pass_through")
    assert selector.export() == {}
    assert selector.get_segments() == []
    assert selector.infer([3, 4], [CODES[0]]).tolist() == [3, 4]


def test_learned_follows_the_config_of_each_subclass():
    class Bare(Selector): ...

    class Counting(Selector[Config]):
        learned = (*Selector.learned, "count")

    class CountingWithSegments(Counting):
        config_type = SelectorConfig

    assert (Bare.config_type, Bare.learned) == (SelectorConfig, ("internal", "lateral"))
    assert Counting.learned == ("count",)
    assert CountingWithSegments.learned == ("internal", "lateral", "count")


@pytest.mark.parametrize("inner_name", ["standard", "evidence"])
def test_wrapper_without_transforms_equals_its_inner_selector(inner_name):
    laminae.register("transparent", Transparent)
    # With all synapses grown, the results do not depend on the seeds, which differ.
    wrapper = train_selector("transparent", selector={"name": inner_name, "sample_size": "all"})
    reference, rng = train_selector(inner_name, sample_size="all"), np.random.default_rng(0)
    assert wrapper.export() == {}
    for selector in (wrapper, reference):
        selector.reset(range(4))
    for _ in range(10):
        supported, lateral = map(Activity.from_dense, rng.random((2, 4, CELL_COUNT)) < 0.3)
        assert wrapper.infer(supported, [lateral]) == reference.infer(supported, [lateral])
        assert wrapper.sent == reference.sent


def test_wrapper_transforms_input_and_output_of_each_episode():
    steps = []

    class Filtering(Transparent):
        def transform_input(self, step):
            return step.supported[step.supported < 40]

        def transform_output(self, step, choice):
            steps.append(step)
            return Choice(choice.active[:30], sent=choice.sent[:5])

    laminae.register("filtering", Filtering)
    wrapper = train_selector("filtering")
    assert wrapper.infer(range(80), [CODES[1]]).tolist() == list(range(30))
    assert wrapper.sent[0].tolist() == list(range(5))
    assert steps[0].supported.tolist() == list(range(80))
    assert steps[0].votes.tolist() == [0] * 40 + [1] * 40 + [0] * 120
    wrapper.infer([], [[]])
    assert wrapper.inner.active[0].tolist() == list(range(30))  # its previous cells, as transformed


def test_wrapper_with_invalid_output_is_named_in_error():
    class OutOfRange(Transparent):
        def transform_input(self, step):
            return [CELL_COUNT]

    laminae.register("out_of_range", OutOfRange)
    with pytest.raises(laminae.ContractError, match=r"out_of_range.*transform_input"):
        train_selector("out_of_range").infer([], [[]])


def test_wrapper_refuses_config_with_unused_synapse_fields():
    class WithSegments(WrapperSelector[SelectorConfig]): ...

    with pytest.raises(laminae.UserError, match="Subclass Config"):
        WithSegments()


def test_synapse_lesion_reaches_wrapped_selector():
    laminae.register("transparent", Transparent)
    layer = laminae.build("layer/columns", selector="transparent", synapse_lesion=1)
    layer.learn(laminae.Object("cup", [0], [0]), 1)
    segments = layer.columns[0].selector.inner.internal
    assert segments.export()["lengths"].sum() == 40 * 20
    layer.infer(laminae.Sensing([[0]], [[0]]))
    assert segments.export()["lengths"].sum() == 0
