"""The time and memory of the image experiments. The limits are 60 s on two cores, and 1 GB."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory of digits.{train,test}.csv.gz")
    data_directory = parser.parse_args().data.resolve()
    images = ["experiment=images", "world.label_column=-1"]
    images += [f"world.{name}={data_directory}/digits.{name}.csv.gz" for name in ("train", "test")]
    # In ascending order of memory, since ru_maxrss is the maximum over all children so far.
    commands = {
        "digits": ["experiment=digits"],
        "images": images,
        "images, active": [*images, "placement=active"],
    }
    for name, arguments in commands.items():
        with tempfile.TemporaryDirectory() as directory:
            start_time = time.perf_counter()
            command = [sys.executable, "-m", "laminae", *arguments]
            subprocess.run(command, cwd=directory, check=True, capture_output=True)
            seconds = time.perf_counter() - start_time
        peak_megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        print(f"{name}: {seconds:.1f} s, {peak_megabytes:.0f} MB")


if __name__ == "__main__":
    main()
