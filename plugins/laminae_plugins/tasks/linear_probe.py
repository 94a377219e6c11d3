"""Linear probing: the accuracy of a linear classifier on any layer's representation."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field
lazy from sklearn.linear_model import LogisticRegression
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.preprocessing import StandardScaler

from laminae import (
    AFTER_TRAINING,
    Array,
    Config,
    Layer,
    Metric,
    Result,
    Slot,
    SplitName,
    Task,
    UserError,
    World,
)

WORLD: Slot[Any] = Slot("world", World, "shifter")
LAYER: Slot[Any] = Slot("layer", Layer, "helmholtz")

_MAX_ITERATIONS = 1000


class LinearProbeConfig(Config):
    """Settings of `LinearProbe`."""

    l2: Annotated[float, AFTER_TRAINING] = Field(
        1.0,
        gt=0,
        title="L2 penalty",
        description="L2 penalty of the logistic regression, on standardized features.",
    )


class LinearProbe(Task[LinearProbeConfig]):
    """Trains the layer, then classifies its representations with logistic regression.

    The classifier is fitted to the training split. A representation without a varying feature
    predicts the most frequent training label, which is also the baseline.
    """

    slots = (WORLD, LAYER)
    metrics = (
        Metric(
            "accuracy",
            "Test accuracy",
            better="higher",
            headline=True,
            tune_on="valid_accuracy",
            baseline="baseline_accuracy",
            bounds=(0, 1),
        ),
        Metric("valid_accuracy", "Validation accuracy", better="higher", bounds=(0, 1)),
        Metric("baseline_accuracy", "Majority-class test accuracy", bounds=(0, 1)),
    )

    def setup(self) -> None:
        self.world: World[Any] = self.build(WORLD)
        self.layer: Layer[Any] = self.build_layer(LAYER, self.world)
        self.layer.check_can_learn()
        classes = np.unique(self._get_labelled_split("train")[1])
        if len(classes) < 2:
            raise UserError(
                f"The train split of {self.world.label} has the labels {classes.tolist()}; "
                f"{self.label} expects at least 2 classes."
            )

    def train(self) -> None:
        self.layer.learn_world(self.world)

    def evaluate(self) -> Result:
        train_examples, train_labels = self._get_labelled_split("train")
        train_features = self.layer.represent(train_examples)
        classes, class_indices = np.unique(train_labels, return_inverse=True)
        majority_class = classes[np.bincount(class_indices).argmax()]
        is_varying = (train_features != train_features[0]).any(axis=0)
        classifier = None
        if is_varying.any():
            regression = LogisticRegression(alpha=self.config.l2, max_iter=_MAX_ITERATIONS)
            classifier = make_pipeline(StandardScaler(), regression)
            classifier.fit(train_features[:, is_varying], class_indices)

        def compute_accuracy(examples: Any, labels: Array) -> float:
            if classifier is None:
                return float(np.mean(labels == majority_class))
            features = self.layer.represent(examples)
            if features.shape[1] != len(is_varying):
                raise self.layer.create_contract_error(
                    "every example has the same number of features",
                    f"It returned {len(is_varying)}, then {features.shape[1]}.",
                )
            return float(np.mean(labels == classes[classifier.predict(features[:, is_varying])]))

        test_examples, test_labels = self._get_labelled_split("test")
        metrics = {
            "accuracy": compute_accuracy(test_examples, test_labels),
            "baseline_accuracy": float(np.mean(test_labels == majority_class)),
        }
        if len(self.world.get_dataset("valid").examples):
            metrics["valid_accuracy"] = compute_accuracy(*self._get_labelled_split("valid"))
        return Result(metrics, self.layer.exhibits())

    def _get_labelled_split(self, split: SplitName) -> tuple[Any, Array]:
        """Return the examples and labels of `split`. Raise `UserError` if it has no labels."""
        examples, labels = self.world.get_dataset(split)
        if labels is None or not len(labels):
            raise UserError(
                f"{self.world.label} has no labels in its {split} split; {self.label} expects a "
                "world with labelled examples, such as world=shifter."
            )
        return examples, labels
