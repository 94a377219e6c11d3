"""Sets up the two original programs in a temporary directory. They are not part of laminae."""

import json
import os
import shutil
import subprocess
from pathlib import Path

# The notebook's text has lost its indentation. These are its lines of code, each with its depth.
DEPTHS = """
19:0 20-30:1 31-41:2 42:1 43-47:2 48:1 49-53:2 54:0 55-67:1 68-85:2 86:1 87-92:2 93:1 94-95:2 96:1
97:2 98:1 99-108:2 109-113:3 114:1 115-123:2 124-127:3 128-133:2 134-138:3 139:2 140:1 141-149:2
150:3 151:4 152:3 153-154:4 155-159:3 160-161:4 162:2 163-169:0 170-176:1 177-178:2 179:1 180-181:2
185:0 186-194:1 195-197:0 198-207:1 209-211:0 212-220:1 221-222:0 223-234:1 235-236:2 237-239:3
240:2 241:3 242-243:4 244-250:5 251-253:1 254:2 255:3 256-262:2 263-264:3 265-266:4 267-276:5 277:3
278:4 279-282:5 283:1 396:0 397:1 398-399:2 400:1 401-402:2 403:1 404:2 405:1 406-407:2 408:1
409-417:2 418-421:3 422-460:2 461:3 462:4 463-464:3 465:4 466:3 467-471:4 472-477:3 478:4 479-483:3
484:4 485-487:3 488:4 489:3 490-491:2 492:1 493-502:2 503-505:3 506:2 507:3
"""
IMPORTS = [
    "import itertools, math, random, numpy",
    "from collections import defaultdict",
    "from nupic.bindings.math import SparseMatrix, GetNTAReal, Random",
]


class Originals:
    """`source` holds the two programs' text, and `python2` is a Python 2.7 with pip."""

    def __init__(self, source, python2, temporary_directory):
        self.python2, self.directory = python2, temporary_directory / "originals"
        packages = ["nupic.bindings==1.0.6", "numpy==1.12.1"]
        install = [
            python2,
            "-m",
            "pip",
            "install",
            "--no-deps",
            "--target",
            self.directory,
            *packages,
        ]
        subprocess.run(install, check=True, capture_output=True)
        (self.directory / "nupic/__init__.py").touch()
        text = (source / "fault_tolerant_l2_notebook.txt").read_text().split("\n")
        lines = list(IMPORTS)
        for span, depth in (entry.split(":") for entry in DEPTHS.split()):
            first, _, last = span.partition("-")
            lines += [
                "  " * int(depth) + line for line in text[int(first) - 1 : int(last or first)]
            ]
        (self.directory / "notebook.py").write_text("\n".join(lines) + "\n")
        shutil.copy(source / "helmholtz_demo.py2.txt", self.directory / "demo.py")
        shutil.copy(Path(__file__).with_name("drive_notebook.py"), self.directory)

    def run(self, *arguments):
        command, env = [self.python2, *arguments], os.environ | {"PYTHONPATH": str(self.directory)}
        return subprocess.run(
            command, cwd=self.directory, env=env, check=True, capture_output=True
        ).stdout

    def call_notebook(self, function, *args):
        """Call a function of drive_notebook.py."""
        return json.loads(self.run("drive_notebook.py", function, json.dumps(args)))
