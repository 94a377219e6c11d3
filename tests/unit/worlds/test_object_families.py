import numpy as np
import pytest

import laminae


def test_variants_differ_from_their_base_in_exactly_the_configured_number_of_features():
    objects = laminae.build("world/object_families", changes=3).get_objects()
    for family in np.array([item.features for item in objects]).reshape(10, 10, 50):
        base = [np.bincount(column).argmax() for column in family.T]
        assert (family != base).sum(axis=1).tolist() == [3] * 10


def test_objects_are_distinct_when_there_are_just_enough_variants():
    fields = {"families": 2, "variants": 3, "locations": 4, "features": 2}
    objects = laminae.build("world/object_families", **fields).get_objects()
    assert len({item.features.tobytes() for item in objects}) == 6


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"changes": 51}, "at most locations=50"),
        ({"locations": 4, "features": 2}, "only 6 variants"),
        ({"families": 1000, "variants": 11}, "limit of 10,000 objects"),
    ],
)
def test_impossible_sizes_are_refused(fields, message):
    with pytest.raises(laminae.UserError, match=message):
        laminae.build("world/object_families", **fields)
