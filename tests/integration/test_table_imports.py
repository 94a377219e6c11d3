"""Importing pandas takes longer than most commands, so only those that read a table do so."""

import subprocess
import sys

SCRIPT = """
import sys
import laminae
from laminae._cli.main import execute

laminae.save(laminae.build("layer/helmholtz", width=3), "layer.npz")
assert execute(["sample", "layer.npz", "--output", "samples.csv"]) == 0
print(sorted({"pandas", "pyarrow", "sklearn"} & sys.modules.keys()))
"""


def test_sampling_does_not_import_pandas():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert process.stdout == "[]\n", process.stderr
