import numpy as np
import pytest

import laminae
from laminae import Config, Dataset, ExampleSpec, Object, UserError, World


def build_trained_layer(**settings):
    world = laminae.build("world/random_objects", objects=4, features=10)
    layer = laminae.build("layer/columns", **settings)
    layer.learn_world(world)
    return layer, world.get_dataset("test")


def test_representation_is_the_code_in_each_intact_column():
    layer, (examples, labels) = build_trained_layer(columns=3, column_lesion=1)
    codes = np.hstack([layer.codes()[column].to_dense() for column in layer.intact])
    assert np.array_equal(layer.represent(examples), codes[labels])
    assert layer.represent([]).shape == (0, 2 * 4096)


def test_representation_under_faults_does_not_depend_on_other_examples():
    layer, (examples, _) = build_trained_layer(fault={"name": "false_negative", "probability": 0.4})
    examples = [*examples[:5], Object("part", examples[0].locations[:3], examples[0].features[:3])]
    expected = layer.represent(examples)
    assert len(np.unique(expected, axis=0)) == 6
    assert np.array_equal(layer.represent(examples[::-1])[::-1], expected)
    assert np.array_equal(layer.represent(examples[2:3]), expected[2:3])


def test_learn_world_learns_each_distinct_example_of_a_generic_world():
    class GenericWorld(World[Config]):
        example_spec = ExampleSpec("object")

        def create_dataset(self, split):
            points = [([0, 1], [5, 6]), ([1, 0], [6, 5]), ([0, 1], [6, 5])]
            return Dataset([Object("example", *item) for item in points])

    layer = laminae.build("layer/columns")
    layer.learn_world(GenericWorld())
    assert len(layer.codes()[0]) == 2


def test_invalid_arguments_are_refused():
    class BinaryWorld(World[Config]):
        example_spec = ExampleSpec("binary", (4,))

    layer, cup = laminae.build("layer/columns"), Object("cup", [0], [0])
    with pytest.raises(UserError, match="world=world/BinaryWorld"):
        layer.learn_world(BinaryWorld())
    with pytest.raises(UserError, match=r"examples\[0\] has type ndarray"):
        layer.represent(np.zeros((2, 3)))
    with pytest.raises(UserError, match="examples has type Object"):
        layer.represent(cup)
    with pytest.raises(UserError, match="steps=0"):
        layer.learn_objects([cup], 0)
