"""The accuracy targets of active sensing, and of the evidence selector on novel objects."""

import statistics

import laminae


def compute_mean(command, metric):
    results = laminae.run(*command.split(), "workers=0", "report=false")
    return statistics.fmean(row[metric] for row in results)


def test_active_placement_needs_a_fraction_of_the_random_touches():
    command = "experiment=active_sensing world.families=3 layer.cell_count=4096 task.steps=1"
    results = laminae.run(*command.split(), "fault.probability=0,0.5", "workers=0", "report=false")
    rows = {(row["placement"], row["fault.probability"]): row for row in results}
    for probability, max_ratio in ((0, 1 / 3), (0.5, 1 / 2)):
        active, random = rows["active", probability], rows["random", probability]
        assert active["touches_to_recognise"] <= max_ratio * random["touches_to_recognise"]
        assert active["touches_to_recognise"] <= 1.1 * active["ideal_touches"]
        assert active["right_object"] == 1


def test_evidence_recognizes_learned_objects_and_rejects_novel_ones():
    command = "experiment=novelty layer.columns=1,3 fault.probability=0,0.5 seed=300,301"
    for row in laminae.run(
        *command.split(), "layer.synapse_lesion=0,0.25", "report=false", "workers=0"
    ):
        assert row["success_rate"] >= 0.97
        assert row["false_recognition_rate"] <= 0.05


def test_evidence_rejects_pure_noise():
    noise = "fault=mixed fault.false_negative=1 fault.false_positive=0.05"
    command = f"experiment=novelty {noise} layer.columns=1,3 seed=300,301"
    assert compute_mean(command, "false_recognition_rate") <= 0.02


def test_one_evidence_column_switches_within_three_touches():
    command = "experiment=object_switch selector=evidence layer.columns=1 seed=range(300,306)"
    assert compute_mean(command, "touches_to_switch") <= 3
