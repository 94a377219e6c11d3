import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import laminae
from laminae import Activity
from laminae_plugins.cortex.selectors.groups import CHOSEN

A, B = range(40), range(40, 80)


def train_selector(name):
    """Return the learned codes of the disjoint objects A and B, and the selector."""
    selector, codes = laminae.build(f"selector/{name}"), []
    for code in (A, B):
        selector.declare(code)
        for _ in range(10):
            selector.learn()
        codes.append(selector.active[0].tolist())
    selector.reset()
    return *codes, selector


@pytest.mark.parametrize(
    ("name", "when_b_is_supported", "when_nothing_is"),
    [
        ("standard", ["B", "B", "B"], ["A", "A", "A"]),
        ("fault_tolerant", ["A", "B", "B"], ["A", "", ""]),
        ("published", ["A", "A", "A"], ["A", "A", "A"]),
    ],
)
def test_active_cells_after_object_switch_match_reference(
    name, when_b_is_supported, when_nothing_is
):
    a, b, selector = train_selector(name)
    codes = {"A": a, "B": b, "": []}
    for supported, expected in ((b, when_b_is_supported), ([], when_nothing_is)):
        selector.reset()
        selector.infer(a)
        selector.infer(a)
        assert [selector.infer(supported).tolist() for _ in expected] == [
            codes[e] for e in expected
        ]


def run_one_step(name, votes, supported, previous, size, **fields):
    """Return the active cells after one step with the given votes."""
    selector = laminae.build(
        f"selector/{name}", cell_count=len(votes), code_size=size, threshold=1, **fields
    )
    selector.count_votes = lambda lateral: np.array([votes], np.uint8)
    selector.active = Activity.of([previous], len(votes))
    return set(selector.infer(supported).tolist())


def test_only_fault_tolerant_forms_bands_from_votes_of_non_candidates():
    # Cell 0, with 4 votes, is not a candidate. Its band includes 3 votes, and excludes 2.
    votes, supported = [4, 3, 3, 2, 2], {1, 2, 3, 4}
    assert run_one_step("fault_tolerant", votes, supported, [], 2, inhibition_factor=1.9) == {1, 2}
    assert run_one_step("standard", votes, supported, [], 4, inhibition_factor=1.9) == supported


cell_sets = st.sets(st.integers(0, 23))


@given(
    st.lists(st.integers(0, 3), min_size=24, max_size=24),
    cell_sets,
    cell_sets,
    st.integers(1, 12),
    st.sampled_from([0, 0.5, 1]),
)
def test_published_follows_its_three_stages(votes, supported, previous, size, inertia):
    chosen = set()

    def add_groups(candidates, counts):
        for count in counts:
            if len(chosen) < size:
                chosen.update(cell for cell in candidates if votes[cell] == count)

    add_groups(supported, (3, 2, 1))
    remaining = sorted(previous - chosen, key=lambda cell: (-votes[cell], cell))
    add_groups(remaining[: int(len(remaining) * inertia)], (3, 2, 1, 0))
    pool, shortfall = supported - chosen, max(size - len(chosen), 0)
    active = run_one_step("published", votes, supported, previous, size, inertia=inertia)
    assert chosen <= active <= chosen | pool
    assert len(active - chosen) == min(len(pool), max(shortfall, len(pool) * shortfall // size))


def test_published_learns_nothing_without_input_and_nothing_internal_on_its_first_step():
    selector = laminae.build("selector/published")
    selector.declare(A)
    assert len(selector.learn()[0]) == 40
    assert len(selector.learn(sensed=False)[0]) == 0
    assert selector.internal.export()["lengths"].sum() == 0
    selector.learn()
    assert selector.internal.export()["lengths"].sum() == 40 * 20


def test_evidence_completes_an_object_from_a_few_cells_and_keeps_a_tie():
    a, b, selector = train_selector("evidence")
    for _ in range(2):
        active = selector.infer([*a[:3], *b[:3]])
    assert active.tolist() == a + b
    assert selector.infer(a[5:8]).tolist() == a


@pytest.mark.parametrize("supported_count", [40, 2])
def test_evidence_becomes_inactive_without_input(supported_count):
    a, _, selector = train_selector("evidence")
    assert selector.infer([]).size == 0
    for _ in range(30):
        active = selector.infer(a[:supported_count])
    assert active.tolist() == a
    sizes = [selector.infer([]).size for _ in range(12)]
    assert sizes[0 if supported_count == 40 else 9 :] == [0] * (12 if supported_count == 40 else 3)
    assert selector.sent[0].size == 0


@pytest.mark.parametrize(
    ("component", "settings"),
    [
        ("selector/standard", {"quorum": 0.02}),
        ("selector/published", {"min_code_size": 41}),
        ("selector/published", {"max_code_size": 39}),
        ("selector/published", {"increment": 0, "initial_permanence": 0.49}),
        ("selector/fault_tolerant", {"increment": 0, "initial_permanence": 0.5}),
        ("selector/evidence", {"patience": 0}),
        ("selector/evidence", {"shared": 0.6, "lapse": 0.4}),
        ("selector/standard", {"cell_count": 0}),
        ("selector/standard", {"code_size": 40.5}),
        ("selector/standard", {"lateral_widths": [4096, -1]}),
        ("pooler/feedforward", {"initial_permanence": 0.3, "increment": 0}),
        ("pooler/feedforward", {"initial_permanence": 1e-60}),
        ("pooler/feedforward", {"connected_permanence": 1}),
        ("pooler/feedforward", {"threshold": 10, "input_size": 9}),
        ("pooler/feedforward", {"input_size": 0}),
        ("encoder/minicolumns", {"increment": 0}),
        ("encoder/minicolumns", {"matching_threshold": 21}),
        ("encoder/random", {"code_size": 40, "width": 40}),
        ("encoder/random", {"feedback_width": True}),
        ("layer/columns", {"cell_count": 40}),
    ],
)
def test_build_refuses_settings_that_cannot_work(component, settings):
    with pytest.raises(laminae.UserError, match=next(iter(settings))):
        laminae.build(component, **settings)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda selector: selector.declare(Activity.silent(2, 4096)), "code is Activity"),
        (lambda selector: selector.learn([[]], sensed=[1, 2]), r"sensed=\[1, 2\]"),
        (lambda selector: selector.learn(None), "lateral=None"),
        (lambda selector: selector.infer([]), "lateral has 0 inputs"),
        (lambda selector: selector.infer([], [Activity.silent(2, 4096)]), "expected 1 episodes"),
    ],
)
def test_selector_names_invalid_argument(call, message):
    with pytest.raises(laminae.UserError, match=message):
        call(laminae.build("selector/evidence", lateral_widths=np.array([4096])))


@pytest.mark.parametrize("inhibition_factor", [1, 1.5, 3])
def test_standard_chooses_the_same_without_the_previous_cells_that_it_omits(inhibition_factor):
    rng = np.random.default_rng(0)
    selector = laminae.build(
        "selector/standard", cell_count=60, code_size=20, inhibition_factor=inhibition_factor
    )
    selector.reset(range(2))
    omission_count = 0
    for _ in range(200):
        supported, selector.active = map(Activity.from_dense, rng.random((2, 2, 60)) < 0.2)
        votes = rng.integers(rng.integers(3), 4, (2, 60), np.uint8)
        choices = []
        for candidates, flags in (
            selector.get_candidates(supported),
            selector.active.merge(supported),
        ):
            selector.mark_chosen(candidates, flags, votes)
            choices.append(candidates.where(flags >= CHOSEN))
        assert choices[0] == choices[1]
        omission_count += selector.get_candidates(supported)[0] is supported
    assert (omission_count > 50) == (inhibition_factor > 1)
