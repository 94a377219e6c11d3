import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from laminae import Activity, Seed, Segments, SynapseConfig, UserError

COUNT, WIDTH = 150, 30  # the index holds segments in blocks of 64
segment_sets = st.sets(st.integers(0, 5)) | st.builds(
    range, st.integers(0, 70), st.integers(70, COUNT), st.integers(1, 3)
)
sparse_sources = st.sets(st.integers(0, WIDTH - 1))
source_sets = sparse_sources | sparse_sources.map(lambda inactive: set(range(WIDTH)) - inactive)


def create_segments(count=COUNT, seed=0, **fields):
    return Segments(count, WIDTH, SynapseConfig(**{"threshold": 1} | fields), Seed(seed))


def to_permanence_matrix(segments):
    state, matrix = segments.export(), np.zeros((segments.count, segments.width), np.float32)
    rows = np.repeat(np.arange(segments.count), state["lengths"])
    matrix[rows, state["synapses"]["source"]] = state["synapses"]["permanence"]
    return matrix


@given(
    st.lists(st.tuples(segment_sets, source_sets, st.integers(1, 4), st.booleans()), max_size=20),
    st.sampled_from([0.001, 0.1, 0.3]),
    st.sampled_from([0.3, 0.5, 0.6]),
    st.booleans(),
)
def test_learning_and_counting_agree_with_a_dense_matrix(steps, decrement, initial, at_equal):
    segments = create_segments(
        sample_size="all",
        threshold=4,
        decrement=decrement,
        initial_permanence=initial,
        connect_at_equal=at_equal,
    )
    oracle = np.zeros((COUNT, WIDTH), np.float32)
    for trained, active, repeats, should_count in [*steps, (set(), set(range(WIDTH - 4)), 1, True)]:
        is_active, rows = np.isin(np.arange(WIDTH), list(active)), list(trained)
        for _ in range(repeats):
            segments.learn(trained, active)
            changed = oracle[rows] + np.where(is_active, np.float32(0.1), -np.float32(decrement))
            oracle[rows] = np.where(
                oracle[rows] > 0, changed.clip(0, 1), is_active * np.float32(initial)
            )
        if should_count:  # after the first count, learning must keep the index up to date
            overlaps = ((oracle >= 0.5 if at_equal else oracle > 0.5) & is_active).sum(axis=1)
            assert segments.overlaps(active)[0].tolist() == overlaps.tolist()
            for potential, expected in (
                (False, overlaps),
                (True, ((oracle > 0) & is_active).sum(axis=1)),
            ):
                matches, sizes = segments.match(active, 3, potential=potential)
                assert matches[0].tolist() == np.flatnonzero(expected >= 3).tolist()
                assert sizes.tolist() == expected[expected >= 3].tolist()
            for episodes in (1, 65):
                votes = np.ones((episodes, COUNT), np.uint8)
                segments.add_votes(Activity.of([active] * episodes, WIDTH), votes)
                assert (votes == 1 + (overlaps >= 4)).all()
    assert np.array_equal(to_permanence_matrix(segments), oracle)


@given(st.lists(st.tuples(segment_sets, source_sets, st.integers(1, 12)), max_size=8))
def test_merged_repeats_equal_single_steps(updates):
    merged, stepped = (create_segments(sample_size=5, decrement=0.07) for _ in range(2))
    for trained, active, repeats in updates:
        for _ in range(repeats):
            merged.learn(trained, active)
            stepped.learn(trained, active)
            stepped.export()  # which applies the step
    assert np.array_equal(to_permanence_matrix(merged), to_permanence_matrix(stepped))


@given(
    st.lists(st.tuples(st.sampled_from(["none", "active", "other"]), st.integers(1, 3)), max_size=6)
)
def test_merged_steps_with_changing_candidates_equal_single_steps(updates):
    merged, stepped = (create_segments(sample_size=5, decrement=0.2) for _ in range(2))
    trained, active = Activity.of([[1, 2]], COUNT), Activity.of([range(8)], WIDTH)
    choices = {
        "none": Activity.silent(1, WIDTH),
        "active": active,
        "other": Activity.of([range(6, 15)], WIDTH),
    }
    for name, repeats in updates:
        for _ in range(repeats):
            merged.learn(trained, active, choices[name])
            stepped.learn(trained, active, choices[name])
            stepped.export()  # which applies the step
    assert np.array_equal(to_permanence_matrix(merged), to_permanence_matrix(stepped))


def test_copy_includes_pending_repeats():
    original = create_segments(initial_permanence=0.25, increment=0.125)
    for _ in range(3):
        original.learn([0], [1])
    duplicate = copy.deepcopy(original)
    original.learn([0], [1])
    assert (original.overlaps([1]).sum(), duplicate.overlaps([1]).sum()) == (1, 0)
    assert (to_permanence_matrix(original)[0, 1], to_permanence_matrix(duplicate)[0, 1]) == (
        0.625,
        0.5,
    )


@pytest.mark.parametrize("episodes", [1, 64, 130])
@pytest.mark.parametrize("density", [0.01, 0.1, 0.9])
def test_sparse_and_dense_batches_equal_matrix_product(episodes, density):
    rng, config = np.random.default_rng(episodes), SynapseConfig(initial_permanence=0.45)
    segments, masks = Segments(700, 900, config, Seed(0)), rng.random((episodes, 900)) < density
    for _ in range(200):
        trained, active = rng.choice(700, 10), rng.choice(900, 40)
        for _ in range(rng.integers(1, 3)):
            segments.learn(trained, active)
    active, threshold = Activity.from_dense(masks), max(1, int(40 * density))
    for potential, min_permanence in ((True, 0), (False, 0.5)):
        expected = masks.astype(int) @ (to_permanence_matrix(segments) > min_permanence).T
        matches, sizes = segments.match(active, threshold, potential=potential)
        assert matches == Activity.from_dense(expected >= threshold)
        assert np.array_equal(sizes, expected[expected >= threshold])
    votes = np.ones((episodes, 700), np.uint8)
    segments.add_votes(active, votes)
    assert np.array_equal(segments.overlaps(active), expected)
    assert np.array_equal(votes, 1 + (expected >= config.threshold))


def test_growth_fills_only_the_shortfall_and_only_from_candidates():
    segments = create_segments(sample_size=5)
    segments.learn([0], range(3))
    segments.learn([0], range(20), candidates=range(10, 20))
    sources = np.flatnonzero(to_permanence_matrix(segments)[0])
    assert sources[:3].tolist() == [0, 1, 2]
    assert len(sources) == 5
    assert sources[3] >= 10


def test_each_segment_samples_its_sources_uniformly():
    segments = create_segments(count=3000, sample_size=4)
    segments.learn(range(3000), range(12))
    grown = to_permanence_matrix(segments) > 0
    assert (grown.sum(axis=1) == 4).all()
    assert stats.chisquare(grown.sum(axis=0)[:12]).pvalue > 0.01


@pytest.mark.parametrize("copy_function", [copy.copy, copy.deepcopy])
def test_copy_and_original_learn_independently(copy_function):
    original = create_segments()
    original.learn([0], [1, 2])
    duplicate = copy_function(original)
    duplicate.learn([0], [3])
    original.learn([1], [4])
    assert [row.tolist() for row in original.get_connections()][:2] == [[1, 2], [4]]
    assert [row.tolist() for row in duplicate.get_connections()][:2] == [[1, 2, 3], []]
    assert original.overlaps([3]).sum() == duplicate.overlaps([4]).sum() == 0


def test_segment_indices_can_exceed_16_bits():
    segments = create_segments(count=None)
    assert segments.add(70_000) == 0
    segments.learn([69_999], [5])
    assert segments.match([5])[0][0].tolist() == [69_999]


def test_lesion_removes_expected_fraction():
    segments = create_segments(count=1000)
    segments.learn(range(1000), range(20))
    segments.lesion(0.3, np.random.default_rng(0))
    assert segments.overlaps(range(WIDTH)).mean() == pytest.approx(14, abs=0.25)


@pytest.mark.parametrize(
    ("field", "value"),
    [("source", WIDTH), ("source", 2), ("permanence", 0), ("permanence", np.nan)],
)
def test_restore_refuses_invalid_synapses(field, value):
    segments = create_segments()
    segments.learn([0], [1, 2])
    with pytest.raises(ValueError, match="read-only"):
        segments.export()["synapses"][field][0] = value
    state = copy.deepcopy(segments.export())
    state["synapses"][field][0] = value
    with pytest.raises(UserError):
        create_segments().restore(state)


def test_restore_accepts_32_bit_sources():
    original, restored = create_segments(), create_segments()
    original.learn([0], [1])
    state = dict(original.export())
    state["synapses"] = state["synapses"].astype([("source", "u4"), ("permanence", "f4")])
    restored.restore(state)
    restored.learn([0], [2])
    assert restored.get_connections()[0].tolist() == [1, 2]


def test_restored_and_exported_segments_learn_independently():
    original, restored = create_segments(), create_segments()
    original.learn([0], [1])
    restored.restore(original.export())
    restored.learn([0], [2])
    assert (original.overlaps([1, 2]).sum(), restored.overlaps([1, 2]).sum()) == (1, 2)


def test_learn_refuses_segment_whose_overlap_could_overflow():
    segments = Segments(1, 70_000, SynapseConfig(sample_size="all"), Seed(0))
    with pytest.raises(UserError, match="65,535"):
        segments.learn([0], range(2**16))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda segments: segments.learn([1], [1]), [0, 1]),
        (lambda segments: segments.lesion(1, np.random.default_rng(0)), []),
        (lambda segments: segments.restore(create_segments(count=2).export()), []),
        (lambda segments: segments.add(3), [0]),
    ],
)
def test_cached_results_follow_every_change(change, expected):
    segments, batch = create_segments(count=None), Activity.of([[1]], WIDTH)
    segments.add(2)
    segments.learn([0], [1])
    segments.match(batch)[1][:] = 99
    assert segments.match(batch)[1].tolist() == [1]
    assert segments.get_connections().counts.tolist() == [1, 0]
    change(segments)
    assert segments.match(batch)[0] == Activity.of([expected], segments.count)
    assert np.flatnonzero(segments.get_connections().counts).tolist() == expected
    assert len(segments.get_connections()) == segments.count


def test_deepcopy_takes_config_from_memo():
    segments, batch = create_segments(), Activity.of([[1, 2]], WIDTH)
    segments.learn([0], batch)
    assert segments.match(batch)[0][0].tolist() == [0]
    duplicate = copy.deepcopy(segments, {id(segments.config): SynapseConfig(threshold=3)})
    assert duplicate.match(batch)[0][0].tolist() == []


def test_pickle_depends_only_on_learned_state():
    merged, stepped = create_segments(sample_size=4), create_segments(sample_size=4)
    for _ in range(3):
        merged.learn([0, 7], range(9))
        stepped.learn([0, 7], range(9))
        stepped.match(range(5))
    assert pickle.dumps(merged) == pickle.dumps(stepped)
    loaded = pickle.loads(pickle.dumps(merged))
    for segments in (merged, loaded):
        segments.learn([3], range(20))
    assert np.array_equal(to_permanence_matrix(loaded), to_permanence_matrix(merged))


@pytest.mark.parametrize("connect_at_equal", [False, True])
@pytest.mark.parametrize("increment", [0, 1e-12, 0.1])
@pytest.mark.parametrize("connected", [0, 0.5, 1])
@pytest.mark.parametrize("initial", [0.3, 0.5, 1])
def test_config_is_refused_exactly_if_no_synapse_can_connect(
    initial, connected, increment, connect_at_equal
):
    permanence = np.float32(initial)
    for _ in range(20):
        permanence = min(permanence + np.float32(increment), 1)
    fields = {
        "initial_permanence": initial,
        "connected_permanence": connected,
        "increment": increment,
        "connect_at_equal": connect_at_equal,
    }
    if permanence > connected or (connect_at_equal and permanence == connected):
        segments = create_segments(**fields)
        for _ in range(20):
            segments.learn([0], [1])
        assert segments.overlaps([1]).sum() == 1
    else:
        with pytest.raises(UserError, match="no synapse can connect"):
            SynapseConfig.parse(fields, "pooler")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda segments: create_segments(count=-1), "count=-1"),
        (lambda segments: Segments(1, 0, segments.config, Seed(0)), "width=0"),
        (lambda segments: Segments(1, 5, segments.config, 0), "seed=0"),
        (lambda segments: segments.add(1), "count=150"),
        (lambda segments: segments.match([1], 1.5), "threshold=1.5"),
        (lambda segments: segments.match([1], True), "threshold=True"),
        (lambda segments: segments.lesion(30, np.random.default_rng(0)), "probability=30"),
        (lambda segments: segments.lesion(np.nan, np.random.default_rng(0)), "probability=nan"),
        (lambda segments: segments.lesion(0.5, 7), "rng=7"),
        (lambda segments: segments.add_votes([1], np.zeros((1, COUNT), bool)), "uint8"),
        (lambda segments: segments.learn([0], Activity.silent(2, WIDTH)), "one episode"),
        (lambda segments: segments.restore({}), "lengths"),
        (lambda segments: segments.restore(create_segments(count=3).export()), "has 3 entries"),
    ],
)
def test_invalid_argument_is_named_in_error(call, message):
    with pytest.raises(UserError, match=message):
        call(create_segments())


@pytest.mark.parametrize("threshold", [1, 127, 128, 129, 300, 512])
def test_dense_batch_counts_long_segments(threshold):
    rng, config = np.random.default_rng(0), SynapseConfig(sample_size="all", threshold=threshold)
    segments = Segments(40, 600, config, Seed(0))
    connections = rng.random((40, 600)) < np.linspace(0, 0.8, 40)[:, None]
    for segment, row in enumerate(connections):
        segments.learn([segment], np.flatnonzero(row))
    masks = rng.random((70, 600)) < np.linspace(0.2, 1, 70)[:, None]
    expected, votes = masks.astype(int) @ connections.T, np.zeros((70, 40), np.uint8)
    segments.add_votes(Activity.from_dense(masks), votes)
    assert np.array_equal(votes, expected >= threshold)
    assert np.array_equal(segments.overlaps(Activity.from_dense(masks)), expected)


def test_cached_match_is_not_reused_after_a_copy_learns():
    original = create_segments()
    original.learn([0], [1])
    duplicate = copy.deepcopy(original)
    assert original.match([1])[0][0].tolist() == duplicate.match([1])[0][0].tolist() == [0]
    duplicate.learn([2], [1])
    assert duplicate.match([1])[0][0].tolist() == [0, 2]
    assert original.match([1])[0][0].tolist() == [0]


def test_cached_match_distinguishes_inputs_with_equal_hashes():
    segments = Segments(2, 400, SynapseConfig(threshold=1), Seed(0))
    segments.learn([0], [2])
    segments.learn([1], [3])
    first, second = (Activity.of([[0, source, *range(100, 300)]], 400) for source in (2, 3))
    assert hash(first) == hash(second)
    assert [segments.match(active)[0][0].tolist() for active in (first, second)] == [[0], [1]]


@pytest.mark.parametrize("length", [255, 256, 257])
@pytest.mark.parametrize("threshold", [1, 255, 256, 257, 258])
def test_overlap_near_the_uint8_limit_does_not_wrap(length, threshold):
    segments = Segments(1, 600, SynapseConfig(sample_size="all", threshold=threshold), Seed(0))
    segments.learn([0], range(length))
    votes = np.zeros((1, 1), np.uint8)
    segments.add_votes(range(300), votes)
    assert segments.overlaps(range(300)).item() == length
    assert votes.item() == (length >= threshold)
    assert segments.match(range(300))[1].tolist() == [length] * (length >= threshold)


def test_votes_of_dense_batches_follow_the_input_and_learning():
    rng, segments = np.random.default_rng(0), create_segments(threshold=8)
    first, second = rng.random((2, 10, WIDTH)) < 0.7
    for masks in (first, first, second, second[:9], first):
        for _ in range(2):
            votes = np.zeros((len(masks), COUNT), np.uint8)
            segments.add_votes(Activity.from_dense(masks), votes)
            expected = masks.astype(int) @ (to_permanence_matrix(segments) > 0.5).T >= 8
            assert np.array_equal(votes, expected)
        segments.learn(rng.choice(COUNT, 30), rng.choice(WIDTH, 15))
    assert 0 < expected.sum() < expected.size


def test_threads_can_count_with_copies_that_share_an_index():
    rng, segments = np.random.default_rng(0), Segments(5000, 5000, SynapseConfig(), Seed(0))
    for _ in range(300):
        segments.learn(rng.choice(5000, 40), rng.choice(5000, 40))
    batches = [Activity.from_dense(rng.random((60, 5000)) < 0.01) for _ in range(4)] * 5
    expected = [segments.overlaps(batch) for batch in batches]
    with ThreadPoolExecutor(4) as executor:
        actual = executor.map(lambda batch: copy.copy(segments).overlaps(batch), batches)
        assert all(map(np.array_equal, actual, expected))
