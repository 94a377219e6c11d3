"""Measures the time of path integration, and prints a table for docs/performance.md."""

import argparse
import tempfile

from measure import print_header, print_row, time_call, time_command

import laminae


def run_trial(object_count, feature_count):
    """Learn and test the objects, with 40 cells per axis."""
    world = {"objects": object_count, "features": feature_count}
    task = laminae.build("task/path_integration", encoder="grid_cells", world=world)
    task.run_training()
    task.run_evaluation()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figures", action="store_true", help="also run path_integration_figures")
    arguments = parser.parse_args()
    run_trial(10, 10)  # loads the kernels
    print_header("Path integration", "features", "100 objects", "1,000 objects", "ratio")
    # With 10 features, 1,000 objects exceed the capacity. Each of 10 times the episodes then
    # keeps 10 times the candidates at every touch.
    for feature_count in (100, 10):
        small = time_call(lambda count=feature_count: run_trial(100, count))
        large = time_call(lambda count=feature_count: run_trial(1000, count), repeats=1)
        print_row(feature_count, f"{small:.2f} s", f"{large:.2f} s", f"{large / small:.0f}")
    if arguments.figures:
        with tempfile.TemporaryDirectory() as directory:
            cost = time_command(f"experiment=path_integration_figures output={directory}")
        print(f"\npath_integration_figures: {cost}")


if __name__ == "__main__":
    main()
