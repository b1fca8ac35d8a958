"""The command line's start-up, and its gain from a second process. Run it on an idle machine.

python benchmarks/commands.py start MODEL ONE_EXAMPLE
python benchmarks/commands.py processes TRAIN TEST
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GSPEN = [sys.executable, "-m", "gspen"]


def seconds(*command, **options):
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)
    return time.perf_counter() - started


def start(model, example):
    commands = {
        "gspen --help": [*GSPEN, "--help"],
        "gspen --version": [*GSPEN, "--version"],
        "import torch": [sys.executable, "-c", "import torch"],
        "gspen predict": [*GSPEN, "predict", model, example],
    }
    rounds = [
        [seconds(*each, stderr=subprocess.DEVNULL) for each in commands.values()] for _ in range(4)
    ]
    for name, times in zip(commands, zip(*rounds, strict=True), strict=True):
        print(f"{name:<16}{min(times):.2f} s")


def processes(train, test):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--master-addr", "127.0.0.1", "-m", "gspen"]
    with tempfile.TemporaryDirectory() as folder:
        for name, command in (("two processes", torchrun), ("one process", GSPEN)):
            out, environment = Path(folder, name), {**os.environ, "OMP_NUM_THREADS": "1"}
            taken = seconds(*command, "train", train, "--out", out, env=environment)
            f1 = json.loads(subprocess.check_output([*GSPEN, "evaluate", out, test, "--json"]))[
                "f1"
            ]
            print(f"{name:<16}{taken:.0f} s, F1 {100 * f1:.2f}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in ("start", "processes"):
        sys.exit(__doc__)
    {"start": start, "processes": processes}[sys.argv[1]](*sys.argv[2:])
