import functools
import statistics

import numpy as np
import pytest
from scipy import stats

import laminae
from laminae._storage.checkpoint import FileCheckpoint

BARS = "experiment=density world=bars layer.hidden=[4,24] world.train_size=2000 rule.epochs=6"


@pytest.mark.parametrize(
    ("name", "patterns", "entropy"), [("stripes", 12, 2.428), ("shifter", 508, 4.579)]
)
def test_worlds_have_their_published_entropy(name, patterns, entropy):
    world = laminae.build(f"world/{name}").distribution()
    assert len(world.patterns) == patterns
    assert stats.entropy(world.probabilities) == pytest.approx(entropy, abs=5e-4)


def test_bars_have_their_closed_form_probabilities():
    patterns, probabilities = laminae.build("world/bars").distribution()
    probability_of = dict(zip(map(bytes, patterns), probabilities, strict=True))
    assert len(probability_of) == 30
    assert probability_of[bytes(16)] == pytest.approx(0.8**4)
    assert probability_of[bytes([1, 0, 0, 0] * 4)] == pytest.approx(2 / 3 * 0.2 * 0.8**3)


def test_demo_kl_matches_original_program(run):
    kl = [row["kl"] for row in run("experiment=helmholtz_demo seed=range(100)")]
    assert 0.11 <= statistics.median(kl) <= 0.19
    assert min(kl) >= 0.066


def test_divergence_of_uniform_machine_lists_all_patterns_above_threshold(run):
    results = run("experiment=helmholtz_demo rule.cycles=1 rule.rate=0 rule.visible_rate=1e-9")
    assert results[0]["kl"] == pytest.approx(9 * np.log(2) - 2.428, abs=1e-3)
    rows = results.exhibits(0)[0].rows
    assert [row[1] for row in rows] == ["0.111"] * 6 + ["0.056"] * 6 + ["0.000"] * 500


def test_twelve_hidden_units_learn_stripes(run):
    results = run("experiment=stripes_best seed=range(100,105)")
    assert sum(results[0]["layer.hidden"]) <= 12
    assert statistics.median(row["kl"] for row in results) <= 0.01


def test_test_nll_is_the_entropy_plus_the_divergence(run):
    [row] = run(BARS, "rule.epochs=100", "rule.rate=0.02")
    entropy = stats.entropy(laminae.build("world/bars").distribution().probabilities)
    assert row["test_nll"] == pytest.approx(entropy + row["kl"], abs=3 * row["test_nll_se"])
    assert row["test_nll"] < entropy + 0.6 < row["baseline_nll"]
    assert row["baseline_nll"] == pytest.approx(16 * stats.bernoulli(0.2).entropy(), rel=0.02)


def test_learning_fault_raises_nll_and_input_fault_is_restored(run):
    faults = "input_fault=mixed input_fault.false_negative=0.05 input_fault.false_positive=0.05"
    job = f"{BARS} {faults} rule.epochs=100 rule.rate=0.02 world.test_size=2000"
    clean = run(job, "task.restoring_steps=50", "seed=range(8)")  # seeds differ by 0.06
    [noisy] = run(job, "learning_fault=false_positive", "learning_fault.probability=0.2")
    assert noisy["test_nll"] > clean[0]["test_nll"] + 1
    assert noisy["baseline_nll"] == clean[0]["baseline_nll"]
    assert clean[0]["corrupted_error"] == pytest.approx(0.05, abs=0.003)
    assert np.mean([row["restoration"] for row in clean]) > 0.6


def test_training_that_diverges_stops_its_job(run):
    [row] = run(BARS, "rule.rate=1e4")
    assert row["status"] == "failed"
    assert "diverged" in row["error"]


def test_early_stopping_keeps_the_best_validated_weights(run):
    results = run(
        BARS,
        "world.train_size=10",
        "world.valid_size=20",
        "rule.epochs=5000",
        "rule.patience=2",
        "rule.rate=0.05",
    )
    validation = results.exhibits(0)[0].lines[1]
    assert validation.x[-1] < 5000
    assert np.argmin(validation.y) == len(validation.y) - 3


def test_threads_do_not_change_the_result(run):
    large_job = (
        BARS,
        "layer.hidden=[200,200]",
        "rule.batch_size=100",
        "rule.epochs=1",
        "task.samples=20",
        "world.valid_size=50",
    )
    assert (
        run(*large_job, "workers=1")[0]["test_nll"] == run(*large_job, "workers=2")[0]["test_nll"]
    )


@pytest.mark.parametrize(
    ("command", "metric", "saves"),
    [(BARS, "test_nll", 6), ("experiment=helmholtz_demo rule.cycles=600000", "kl", 5)],
)
def test_interrupted_training_resumes_to_the_same_result(run, monkeypatch, command, metric, saves):
    expected, saved, save = run(command)[0][metric], [], FileCheckpoint.save

    def save_then_interrupt(self, state):
        save(self, state)
        saved.append(self)
        if len(saved) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(FileCheckpoint, "due", True)
    monkeypatch.setattr(FileCheckpoint, "save", save_then_interrupt)
    run_resumable = functools.partial(run, command, "output=out")
    with pytest.raises(KeyboardInterrupt):
        run_resumable()
    results = run_resumable()
    assert (results[0][metric], len(saved)) == (expected, saves)
    assert not (results.output / "checkpoints").exists()


def test_density_passes_no_auto_value_to_another_rule(run):
    [row] = run("experiment=density world=bars world.test_size=50 rule=wake_sleep rule.cycles=10")
    assert (row["status"], row["rule.rate"], row.get("selected_settings")) == ("ok", 0.01, None)


def test_dna_reaches_published_nll(run, shared_data):
    files = [f"world.{split}={shared_data}/dna.{split}.csv" for split in ("train", "valid", "test")]
    [row] = run("experiment=density_dna rule.epochs=100", *files)
    assert row["baseline_nll"] == pytest.approx(100.39, abs=0.02)
    assert row["test_nll"] <= 86.49


@pytest.mark.parametrize(
    ("overrides", "min_accuracy"),
    [("layer=helmholtz world=shifter", 0.7), ("layer=columns world=random_objects", 0.9)],
)
def test_linear_probe_reaches_target_accuracy(run, overrides, min_accuracy):
    [row] = run(f"experiment=linear_probe {overrides}")
    assert row["accuracy"] >= min_accuracy > row["baseline_accuracy"]


def test_density_loads_saved_layer_without_throughput(run):
    job = f"{BARS} rule.epochs=1 world.test_size=100"
    saved = run(job)
    [path] = (saved.output / "layers").iterdir()
    [row] = run(job, f"load={path}")
    assert row["test_nll"] == saved[0]["test_nll"]
    assert saved[0]["examples_per_second"] > 0
    assert row.get("examples_per_second") is None
