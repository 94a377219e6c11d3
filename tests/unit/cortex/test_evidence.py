"""The evidence selector against a scalar transcription of the equations in docs/evidence.md."""

import math

import numpy as np
import pytest

import laminae
from laminae import Activity

CELL_COUNT, CODE_SIZE = 1200, 20


def clip(x, lower, upper):
    return min(max(x, lower), upper)


def mix(x, probability):
    return probability * x + (1 - probability)


class ScalarReference:
    def __init__(self, codes, config):
        self.codes, self.config = codes, config
        self.p, self.u = [(1 - config.unknown) / len(codes)] * len(codes), config.unknown
        self.R, self.t = [1.0] * len(codes), config.max_touch_steps
        self.m, self.d = 0.0, config.patience

    def update_filter(self, supported):
        config, count, a = self.config, len(self.codes), len(supported)
        objects, shared = range(count), config.shared
        n = [len(code) for code in self.codes]
        k = [len(code & supported) for code in self.codes]
        f = [k[i] / n[i] for i in objects]
        if self.d >= config.patience:
            self.m = max(f)
        b = clip(a / CELL_COUNT, 0.0001, 0.9)
        r = clip(self.m, b + (1 - b) * config.least_reliability, 0.999)
        s = [k[i] * math.log(r / b) + (n[i] - k[i]) * math.log((1 - r) / (1 - b)) for i in objects]
        ratio = [math.exp(clip(s[i], -50, 50)) for i in objects]
        z = sum(
            math.log(mix(old, shared) * mix(new, shared) / mix(old * new, shared))
            for old, new in zip(self.R, ratio, strict=True)
        )
        if z > 0 or self.t >= config.max_touch_steps:
            x = config.change * (1 - self.u) + config.unknown_change * self.u
            self.U, self.t = (1 - config.unknown_change) * self.u + x * config.unknown, 0
            self.P = [(1 - config.change) * p + x * (1 - config.unknown) / count for p in self.p]
            self.R = [1.0] * count
        self.R = [clip(self.R[i] * ratio[i], math.exp(-50), math.exp(50)) for i in objects]
        self.t += 1
        c = sum(shared * self.R[i] / mix(self.R[i], shared) for i in objects)
        w = min((c + 10 * shared) / (count + 10), (shared + 1 - config.lapse) / 2)
        q = [
            self.P[i] * ((1 - config.lapse) * self.R[i] + config.lapse) / mix(self.R[i], w)
            for i in objects
        ]
        self.p, self.u = [q[i] / (sum(q) + self.U) for i in objects], self.U / (sum(q) + self.U)
        self.m += config.adaptation * (sum(q[i] * f[i] for i in objects) / sum(q) - self.m)
        e = max(s) - (math.log(count) if a > 0 else 0)
        self.d = clip(self.d - e, 0, config.patience)

    def compute_output(self, voted_cells):
        config, has_input = self.config, self.d < self.config.patience
        log_p = [math.log(p) for p in self.p]
        v = [len(code & voted_cells) / len(code) for code in self.codes]
        score = [
            (x if has_input else 0) + config.lateral_weight * y
            for x, y in zip(log_p, v, strict=True)
        ]
        active, sent = set(), set()
        for i, code in enumerate(self.codes):
            is_eligible = sum(map(math.exp, score)) >= self.u if has_input else v[i] > 0.5
            if score[i] >= max(score) - 1e-6 and is_eligible:
                active |= code
            if log_p[i] >= max(log_p) - config.shortlist and has_input and self.u < 0.5:
                sent |= code
        return active, sent


def draw_supported_cells(rng, codes):
    """Draw clean, unreliable, noisy, saturated or empty input, which reaches every clip."""
    keep_rate, noise_rate = [(1, 0), (0.1, 0), (0.6, 0.05), (1, 0.95), (0, 0)][rng.integers(5)]
    kept = {cell for cell in codes[rng.integers(len(codes))] if rng.random() < keep_rate}
    return kept | set(np.flatnonzero(rng.random(CELL_COUNT) < noise_rate).tolist())


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"change": 0.1, "shared": 0.1, "lapse": 0.2, "adaptation": 0.6, "shortlist": 0.5},
        {"unknown": 0.6, "unknown_change": 0.1, "max_touch_steps": 2},
        {"unknown": 0},
        {"least_reliability": 0.3, "patience": 2, "lateral_weight": 1},
        {"lapse": 1e-30, "shared": 1e-30, "patience": 400},  # here the clip in (5) affects p
    ],
)
def test_selector_matches_documented_equations(fields):
    sizes = {"cell_count": CELL_COUNT, "code_size": CODE_SIZE, "lateral_widths": [CELL_COUNT]}
    selector, rng = laminae.build("selector/evidence", **sizes, **fields), np.random.default_rng(0)
    codes = [set(range(18 * i, 18 * i + CODE_SIZE)) for i in range(4)]
    for code in codes:
        selector.declare(code)
        selector.learn([code])
    for _ in range(2):  # the second pass checks the reset
        selector.reset(range(3))
        references = [ScalarReference(codes, selector.config) for _ in range(3)]
        for _ in range(40):
            supported = [draw_supported_cells(rng, codes) for _ in references]
            lateral = [[*codes, set()][rng.integers(5)] for _ in references]
            selector.infer(Activity.of(supported, CELL_COUNT), [Activity.of(lateral, CELL_COUNT)])
            for episode, reference in enumerate(references):
                reference.update_filter(supported[episode])
                p, u, *_, t, m, d = (array[episode].tolist() for array in selector.filter_state)
                assert [*p, u] == pytest.approx([*reference.p, reference.u], rel=1e-9, abs=0)
                assert [t, m, d] == pytest.approx([reference.t, reference.m, reference.d])
                output = set(selector.active[episode]), set(selector.sent[episode])
                assert output == reference.compute_output(lateral[episode])


def train_selector(codes, **fields):
    selector = laminae.build("selector/evidence", **fields)
    for code in codes:
        selector.declare(code)
        selector.learn()
    selector.reset()
    return selector


CODES = [list(range(40 * i, 40 * i + 40)) for i in range(3)]


def test_belief_does_not_depend_on_the_number_of_steps_in_a_touch():
    touches = [CODES[0] + CODES[1], CODES[0] + CODES[2], CODES[1], CODES[1] + CODES[2]]
    beliefs = []
    for step_count in (1, 10):
        selector = train_selector(CODES)
        for supported in touches:
            for _ in range(step_count):
                selector.infer(supported)
        beliefs.append(selector.filter_state.belief)
    assert beliefs[0] == pytest.approx(beliefs[1])


@pytest.mark.parametrize(("unknown", "expected"), [(0.02, []), (0, CODES[2])])
def test_touches_that_fit_no_single_object_are_rejected_unless_unknown_is_zero(unknown, expected):
    selector = train_selector(CODES, unknown=unknown)
    for code in CODES * 4:
        active = selector.infer(code)
    assert active.tolist() == selector.sent[0].tolist() == expected


def test_learned_object_is_recognized_after_an_unknown_one_without_a_reset():
    selector = train_selector(CODES)
    for code in CODES * 4:
        selector.infer(code)
    for other in CODES[1:] * 5:
        active = selector.infer(CODES[0] + other)
    assert active.tolist() == CODES[0]


def test_repeated_code_shares_an_assembly_unit():
    selector = train_selector([CODES[0], CODES[1], CODES[0]])
    assert [cells.tolist() for cells in selector.assemblies.get_connections()] == CODES[:2]


@pytest.mark.parametrize("probability", [0.25, 0.5])
def test_lesion_scales_the_distal_threshold_by_the_squared_intact_fraction(probability):
    selector, rng = train_selector(CODES), np.random.default_rng(0)
    for segments in (selector.assemblies, selector.internal):
        segments.lesion(probability, rng)
    connected = [set(cells.tolist()) for cells in selector.assemblies.get_connections()]
    threshold = round(13 * (sum(map(len, connected)) / 120) ** 2)
    sources = selector.internal.get_connections()
    restored = {c for c in CODES[0] if len(connected[0].intersection(sources[c])) >= threshold}
    assert restored - connected[0]
    assert set(selector.infer(CODES[0])) == connected[0] | restored
