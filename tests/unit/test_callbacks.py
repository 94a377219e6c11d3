"""Callbacks and scorers, on a task whose loss is given."""

import csv
from typing import Annotated

import numpy as np
import pytest

import laminae
from laminae import AFTER_TRAINING, Metric, Result, UserError

LOSSES = [5, 4, 4.5, 3, 3.2, 2.95, 3.3, 1, 1]


class DescentConfig(laminae.Config):
    gain: Annotated[int, AFTER_TRAINING] = 1


class Descent(laminae.Task[DescentConfig]):
    metrics = (Metric("epochs", "Epochs", headline=True),)

    def train(self):
        checkpoint = self.checkpoint()
        saved = checkpoint.load()
        self.epoch = int(saved["epoch"]) if saved else 0
        while self.epoch < len(LOSSES):
            self.progress(f"epoch {self.epoch}")
            self.epoch += 1
            should_stop = self.emit("epoch", self.epoch, {"valid_nll": LOSSES[self.epoch - 1]})
            checkpoint.save({"epoch": np.array(self.epoch)})
            if should_stop:
                break

    def evaluate(self):
        for value in (1, 2):
            self.observe(value * self.config.gain)
        return Result({"epochs": self.epoch})


class Total(laminae.Scorer):
    metrics = (Metric("total", "Total"),)

    def setup(self):
        self.total = 0

    def observe(self, observation):
        self.total += observation

    def score(self, task):
        return Result({"total": self.total + 100 * task.epoch})


@pytest.fixture(autouse=True)
def _register_components():
    laminae.register("descent", Descent)
    laminae.register("total", Total)


def read_log(results, index):
    with (results.output / results[index]["job_directory"] / "training.csv").open() as file:
        return [(int(row["step"]), float(row["valid_nll"])) for row in csv.DictReader(file)]


@pytest.mark.parametrize(
    ("settings", "epochs"),
    [("patience=1", 3), ("patience=2", 9), ("patience=2 min_delta=0.1", 6), ("better=higher", 6)],
)
def test_early_stopping_stops_after_patience_measurements(run, settings, epochs):
    overrides = [f"callbacks.early_stopping.{setting}" for setting in settings.split()]
    assert run("task=descent callbacks=[early_stopping]", *overrides)[0]["epochs"] == epochs


def test_early_stopping_fails_job_if_metric_is_never_measured(run):
    [row] = run("task=descent callbacks=early_stopping callbacks.metric=loss")
    assert (
        "callbacks.metric=loss is never measured: this training reports valid_nll" in row["error"]
    )


def test_csv_logger_writes_log_for_each_job_of_shared_training(run):
    results = run("task=descent callbacks=[csv_logger] task.gain=1,2")
    assert results[0]["job_directory"] != results[1]["job_directory"]
    assert read_log(results, 0) == read_log(results, 1) == list(enumerate(LOSSES, 1))


def test_callbacks_receive_earlier_events_after_resuming(run, monkeypatch):
    def interrupt_at(epoch):
        def report_progress(component, message):
            if message == f"epoch {epoch}":
                raise RuntimeError("interrupted")

        monkeypatch.setattr(laminae.Component, "progress", report_progress)

    command = (
        "task=descent callbacks=[early_stopping,csv_logger] callbacks.patience=2 "
        "callbacks.min_delta=0.1 output=out"
    )
    interrupt_at(5)
    assert not run(command).ok
    interrupt_at(0)  # which fails the job unless it resumes
    results = run(command)
    assert read_log(results, 0) == list(enumerate(LOSSES[:6], 1))


@pytest.mark.parametrize("scorers", ["total", "[total]"])
def test_scorer_adds_metric_from_observations_and_task(run, scorers):
    results = run(f"task=descent scorers={scorers} task.gain=1,10")
    assert [row["total"] for row in results] == [903, 930]
    assert "total" in [metric.name for metric in results.metrics["descent"]]


def test_scorer_that_does_not_suit_task_is_refused(run):
    class NeedsLayer(Total):
        def check_task(self, task):
            task.get_part("layer", laminae.GenerativeLayer)

    laminae.register("needs_layer", NeedsLayer)
    with pytest.raises(UserError, match="layer must hold a GenerativeLayer"):
        run("task=descent scorers=[needs_layer]")
    with pytest.raises(UserError, match="metric total has the name of another column"):
        run("task=descent scorers=[total,needs_layer]")


def test_scorer_with_undeclared_metric_fails_job(run):
    laminae.register("mine", type("Mine", (Total,), {"metrics": (Metric("other", ""),)}))
    assert "scorer/mine broke its contract" in run("task=descent scorers=[mine]")[0]["error"]
