import pytest

import laminae

WORLDS = [
    ("random_objects", {"locations": 6}),
    ("random_objects", {"locations": 4, "location_pool": 20}),
    ("object_families", {"families": 2, "variants": 3, "locations": 8}),
]


@pytest.mark.parametrize(("name", "fields"), WORLDS)
def test_novel_objects_differ_from_every_learned_object(name, fields):
    world = laminae.build(f"world/{name}", **fields)
    novel, learned = world.get_test_objects("novel"), world.get_objects()
    assert len(novel) == len(learned)
    assert min(len(set(a.points) - set(b.points)) for a in novel for b in learned) >= 3
    assert [a.points for a in world.get_test_objects("novel")] == [a.points for a in novel]


@pytest.mark.parametrize(("name", "fields"), WORLDS)
def test_noisy_objects_change_the_configured_number_of_features(name, fields):
    world = laminae.build(f"world/{name}", noisy_changes=3, **fields)
    noisy, learned = world.get_test_objects("noisy"), world.get_objects()
    assert world.find_targets(noisy).tolist() == list(range(len(learned)))
    assert {(a.features != b.features).sum() for a, b in zip(noisy, learned, strict=True)} == {3}


@pytest.mark.parametrize("kind", ["novel", "noisy", "held_out"])
@pytest.mark.parametrize("fields", [{"features": 1}, {"locations": 1}])
def test_world_without_enough_possibilities_has_no_test_objects(fields, kind):
    assert laminae.build("world/random_objects", **fields).get_test_objects(kind) == ()
