"""`guardband identify` as a whole command, beside SIPPY told the right orders."""

import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tests.benchmarks.harness import Row, duration, interleave
from tests.identify.plants import Case, lags, single, write_csv
from tests.support import GUARDBAND

# ARMAX is prediction error with a noise model, as ours is, and N4SID is SIPPY's quickest method.
# Neither searches for an order or a dead time.
PEER = """
import json, sys
import numpy as np
from sippy_unipi import system_identification
data = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
method, count, delays = sys.argv[2], *map(json.loads, sys.argv[3:])
u, y = data[:, 1 : 1 + count].T, data[:, 1 + count :].T
orders = [[2] * len(y), [[2] * count] * len(y), [2] * len(y), delays]
options = dict(ARMAX_orders=orders, ARMAX_mod="ILLS", SS_fixed_order=4 * len(y))
fit = system_identification(y, u, method, "MeanVal", **options)
print(json.dumps({"gain": np.atleast_2d(fit.G.dcgain()).real.tolist()}))
"""
METHODS = ("ARMAX", "N4SID")
NOISE = {"hold": 60, "noise": 0.05, "drift": (0.05, 0.98)}
ONE = single([1.4], lags(70, 13), 9, **NOISE)
TWO = Case(
    [
        [([1.4], lags(70), 4), ([0.5], lags(110), 11)],
        [([-0.6], lags(95), 8), ([2.1], lags(45), 2)],
    ],
    **NOISE,
)


def _row(case, folder, rounds):
    data, gains = Path(folder) / "data.csv", {}
    flags = write_csv(data, *case.record())
    delays = [[path[2] for path in row] for row in case.paths]
    scenario = Path(folder) / "fitted.toml"
    commands = [[*GUARDBAND, "identify", data, *flags, "-o", scenario, "--force", "--json"]]
    if find_spec("sippy_unipi"):
        sizes = [str(len(delays[0])), str(delays)]
        commands += [[sys.executable, "-c", PEER, data, method, *sizes] for method in METHODS]

    def job(index):
        output = subprocess.check_output(commands[index], stderr=subprocess.DEVNULL)
        gains[index] = json.loads(output.splitlines()[-1])["gain"]

    times = interleave([lambda i=i: job(i) for i in range(len(commands))], rounds)
    errors = [abs(gain - case.gain).max() / np.max(case.gain) for gain in gains.values()]
    cells = [f"{duration(t)}, gain within {e:.1%}" for t, e in zip(times, errors, strict=True)]
    name = f"`identify`, {case.rows:,} rows, {len(delays[0])} in and {len(delays)} out"
    row = Row(name, cells[0])
    if case.rows >= 100_000:
        row = replace(row, target="under 10 s", met=times[0] < 10)
    if len(times) > 1:
        peer = "; ".join(f"SIPPY {m}: {cell}" for m, cell in zip(METHODS, cells[1:], strict=True))
        row = replace(row, peer=peer, ratio=", ".join(f"{t / times[0]:.1f}x" for t in times[1:]))
    return row


def run(quick):
    cases = [(ONE, 1000), (ONE, 100_000), *[(TWO, 100_000)] * (not quick)]
    with tempfile.TemporaryDirectory() as folder:
        return [_row(replace(case, rows=rows), folder, 1 if quick else 3) for case, rows in cases]
