"""Measures laminae, and prints the tables of docs/performance.md. It needs Linux."""

import argparse
import contextlib
import shutil
import tempfile
from pathlib import Path

import scaling
import side_by_side
from originals import Originals

STANDALONE_BENCHMARKS = {
    "starts": scaling.measure_startup,
    "interfaces": scaling.measure_interfaces,
    "growth": scaling.measure_growth,
    "largest": scaling.measure_largest_job,
    "sweeps": scaling.measure_sweeps,
    "files": scaling.measure_files,
    "jax": side_by_side.compare_with_jax,
}
BENCHMARKS_WITH_ORIGINALS = {
    "originals": side_by_side.compare_with_originals,
    "stepping": side_by_side.compare_stepping,
    "agreement": side_by_side.compare_success_rates,
}


def main():
    names = [*STANDALONE_BENCHMARKS, *BENCHMARKS_WITH_ORIGINALS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", choices=names, help="by default, all")
    parser.add_argument("--originals", type=Path, help="the directory with the original programs")
    parser.add_argument("--python2", default=shutil.which("python2"), help="Python 2.7, with pip")
    args = parser.parse_args()
    source, selected = args.originals and args.originals.absolute(), args.benchmarks or names
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for name, run_benchmark in STANDALONE_BENCHMARKS.items():
            if name in selected:
                run_benchmark()
        comparisons = [run for name, run in BENCHMARKS_WITH_ORIGINALS.items() if name in selected]
        if comparisons and not (source and args.python2):
            print("\nTo compare with the originals, give --originals and --python2.")
        elif comparisons:
            originals = Originals(source, args.python2, Path(directory))
            for run_benchmark in comparisons:
                run_benchmark(originals)


if __name__ == "__main__":
    main()
