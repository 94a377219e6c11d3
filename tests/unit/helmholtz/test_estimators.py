"""The scikit-learn wrappers of the Helmholtz machine."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import laminae
from laminae_plugins.helmholtz import HelmholtzEstimator, HelmholtzImputer

SETTINGS = {"hidden": (3,), "epochs": 40, "rate": 0.05, "random_state": 3}
LABELS = np.random.default_rng(0).integers(2, size=120)
COMPLETE = pd.DataFrame(LABELS[:, None] ^ [0, 1, 0, 1, 1, 0], columns=list("abcdef"))
INCOMPLETE = COMPLETE.mask(np.add.outer(range(120), range(6)) % 4 == 0).astype("Int64")


@pytest.mark.parametrize("estimator_class", [HelmholtzEstimator, HelmholtzImputer])
def test_estimator_passes_scikit_learn_checks(estimator_class):
    check_estimator(estimator_class((2,), epochs=1, binarize=0.5), on_skip=None)


def test_estimator_equals_layer_with_same_seed():
    estimator = pickle.loads(pickle.dumps(HelmholtzEstimator(**SETTINGS).fit(COMPLETE)))
    rule = {"name": "rws", "epochs": 40, "rate": 0.05}
    layer = laminae.build("layer/helmholtz", seed=3, width=6, hidden=(3,), rule=rule)
    layer.learn(COMPLETE)
    np.testing.assert_array_equal(estimator.transform(COMPLETE), layer.represent(COMPLETE))
    assert estimator.score(COMPLETE) == layer.log_probability(COMPLETE).values.mean()
    expected = layer.draw_samples(9, np.random.default_rng(3))
    np.testing.assert_array_equal(estimator.sample(9), expected)


def test_saved_layer_keeps_column_names_of_last_fit():
    estimator = HelmholtzEstimator((2,), epochs=1)
    for table, expected in ((COMPLETE, tuple("abcdef")), (COMPLETE.to_numpy(), ())):
        laminae.save(estimator.fit(table).layer_, "layer.npz")
        assert laminae.load("layer.npz").column_names == expected


def test_imputer_restores_data_frame_with_its_columns():
    imputer = HelmholtzImputer(**SETTINGS).set_output(transform="pandas")
    pd.testing.assert_frame_equal(imputer.fit_transform(INCOMPLETE), COMPLETE.astype(float))
    probabilities = imputer.set_params(probabilities=True).transform(INCOMPLETE)
    np.testing.assert_array_equal(probabilities == COMPLETE, INCOMPLETE.notna())
    with pytest.raises(ValueError, match="feature names"):
        imputer.transform(INCOMPLETE.iloc[:, ::-1])


def test_imputer_treats_masked_cells_as_missing():
    masked = np.ma.array(INCOMPLETE.fillna(7).to_numpy(int), mask=INCOMPLETE.isna())
    np.testing.assert_array_equal(HelmholtzImputer(**SETTINGS).fit_transform(masked), COMPLETE)


def test_grid_search_prefers_longer_training_and_pipeline_classifies():
    search = GridSearchCV(HelmholtzEstimator(**SETTINGS), {"epochs": [1, 40]}, cv=2)
    assert search.fit(INCOMPLETE).best_params_ == {"epochs": 40}
    pipeline = make_pipeline(search.best_estimator_, LogisticRegression())
    assert pipeline.fit(INCOMPLETE, LABELS).score(INCOMPLETE, LABELS) == 1


def test_fit_refuses_non_binary_values_without_binarize():
    with pytest.raises(ValueError, match=r"X\[0, \d\] is 2.0.*binarize"):
        HelmholtzEstimator().fit(2 * COMPLETE)


@pytest.mark.parametrize("dtype", ["category", object])
def test_pandas_na_is_a_missing_cell_in_any_column_type(dtype):
    frame = pd.DataFrame(np.random.default_rng(0).integers(2, size=(20, 3)), columns=list("abc"))
    estimator = HelmholtzEstimator(hidden=(2,), epochs=1, random_state=0).fit(frame)
    is_missing = np.eye(20, 3, dtype=bool)
    scores = estimator.score_samples(frame.astype("Int64").mask(is_missing).astype(dtype))
    assert np.array_equal(scores, estimator.score_samples(frame.mask(is_missing)))


@pytest.mark.parametrize(("threshold", "is_named"), [(0.2, True), (0, False), (3, True)])
def test_score_command_applies_binarize_of_saved_layer(cli, threshold, is_named):
    table = (2 * COMPLETE + threshold).astype(float)
    training_data = table if is_named else table.to_numpy()
    estimator = HelmholtzEstimator(**SETTINGS, binarize=threshold).fit(training_data)
    laminae.save(estimator.layer_, "layer.npz")
    (table.iloc[:, ::-1] if is_named else table).to_csv("rows.csv", index=False)
    assert cli("score layer.npz rows.csv --output scores.csv").returncode == 0
    actual = pd.read_csv("scores.csv")["log_probability"].to_numpy()
    assert actual == pytest.approx(estimator.score_samples(training_data), abs=1e-5)
