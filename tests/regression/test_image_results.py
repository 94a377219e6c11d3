"""The accuracy of the image experiments, on few training images."""

import laminae

QUICK = ("task.fault_levels=[]", "report=false", "workers=0")


def test_digits_experiment_classifies_held_out_images():
    [row] = laminae.run(
        "experiment=digits", "world.examples_per_class=10", "world.test_share=0.05", *QUICK
    )
    assert row["accuracy"] >= 0.85


def test_images_experiment_reaches_target_with_20_examples(shared_data):
    [row] = laminae.run(
        "experiment=images",
        {"world": {"train": str(shared_data / "digits.train.csv.gz"), "label_column": -1}},
        "world.examples_per_class=20",
        "world.test_share=0.1",
        *QUICK,
    )
    assert row["accuracy"] >= 0.81
