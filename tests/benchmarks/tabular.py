"""Measures untuned density estimation and imputation on public binary data sets."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import IterativeImputer, KNNImputer

import laminae
from laminae_plugins.helmholtz import HelmholtzImputer

BEST_PUBLISHED_NLL = {"mushrooms": 9.40, "dna": 79.66, "nips": 271.11, "nltcs": 5.99}
MISSING_FRACTION = 0.3
MAX_SCORED_ROW_COUNT = 2000
TIMED_ROW_COUNT = 10_000
IMPUTERS = {
    "helmholtz": lambda seed: HelmholtzImputer(n_jobs=-1, random_state=seed),
    "knn5": lambda seed: KNNImputer(n_neighbors=5),
    "knn25": lambda seed: KNNImputer(n_neighbors=25),
    "iterative": lambda seed: IterativeImputer(random_state=seed),
}
TIMED_IMPUTERS = ("helmholtz", "knn5")


def measure_density(directory, name, seed):
    """Print the test NLL of `experiment=density`, and its wall time."""
    files = [f"world.{s}={directory}/{name}.{s}.csv" for s in ("train", "valid", "test")]
    with tempfile.TemporaryDirectory() as output_directory:
        start_time = time.perf_counter()
        [row] = laminae.run(
            ["experiment=density", f"seed={seed}", f"output={output_directory}", *files]
        )
        seconds = time.perf_counter() - start_time
    excess = row["test_nll"] / BEST_PUBLISHED_NLL[name] - 1
    print(
        f"{name}: test NLL {row['test_nll']:.2f}, {excess:+.2%} from the best published, "
        f"in {seconds:.0f} s, with {row['selected_settings']}",
        flush=True,
    )


def read_split(directory, name, split):
    """Return the bits of one split. The digits are thresholded, and lose their label column."""
    if name == "digits":
        pixels = pd.read_csv(directory / f"digits.{split}.csv.gz", header=None).to_numpy()[:, :-1]
        return (pixels > 127).astype(float)
    return pd.read_csv(directory / f"{name}.{split}.csv", header=None).to_numpy(float)


def remove_cells(rows, rng):
    """Return `rows` with NaN in a random `MISSING_FRACTION` of the cells."""
    return np.where(rng.random(rows.shape) < MISSING_FRACTION, np.nan, rows)


def fit_imputer(imputer_name, train, valid, seed):
    """Fit on both splits. `HelmholtzImputer` only validates on `valid`, as `density` does."""
    imputer = IMPUTERS[imputer_name](seed)
    if isinstance(imputer, HelmholtzImputer):
        # Threads shorten the fit and leave its result unchanged. The timed call has the default.
        return imputer.fit(train, X_val=valid).set_params(n_jobs=None)
    return imputer.fit(train if valid is None else np.vstack([train, valid]))


def measure_imputation(directory, name, seed, imputer_names, is_timed):
    """Print each imputer's error rate on removed test cells, and its time for 10,000 rows."""
    train, test = (read_split(directory, name, split) for split in ("train", "test"))
    valid = None if name == "digits" else read_split(directory, name, "valid")
    rng = np.random.default_rng(seed)
    test = rng.permutation(test)
    expected = test[:MAX_SCORED_ROW_COUNT]
    scored_rows = remove_cells(expected, rng)
    timed_rows = remove_cells(np.resize(test, (TIMED_ROW_COUNT, test.shape[1])), rng)
    for imputer_name in imputer_names:
        imputer = fit_imputer(imputer_name, train, valid, seed)
        is_wrong = (imputer.transform(scored_rows) > 0.5) != expected
        line = f"{name}, {imputer_name}: error rate {is_wrong[np.isnan(scored_rows)].mean():.4f}"
        if is_timed and imputer_name in TIMED_IMPUTERS:
            start_time = time.perf_counter()
            imputer.transform(timed_rows)
            line += f", {TIMED_ROW_COUNT:,} rows in {time.perf_counter() - start_time:.2f} s"
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["density", "imputation"])
    parser.add_argument("directory", type=Path, help="holds NAME.train.csv and the other splits")
    parser.add_argument("--sets", nargs="+", choices=[*BEST_PUBLISHED_NLL, "digits"])
    parser.add_argument("--imputers", nargs="+", choices=IMPUTERS, default=list(IMPUTERS))
    parser.add_argument("--no-timing", action="store_true", help="measure only the error rates")
    parser.add_argument("--seed", type=int, default=7)
    arguments = parser.parse_args()
    directory, seed = arguments.directory.resolve(), arguments.seed
    if arguments.part == "imputation":
        for name in arguments.sets or [*BEST_PUBLISHED_NLL, "digits"]:
            measure_imputation(directory, name, seed, arguments.imputers, not arguments.no_timing)
    elif "digits" in (arguments.sets or ()):
        parser.error("digits has no published NLL, so only the part imputation accepts it")
    else:
        for name in arguments.sets or BEST_PUBLISHED_NLL:
            measure_density(directory, name, seed)


if __name__ == "__main__":
    main()
