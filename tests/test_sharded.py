"""JAX fixes its devices when it starts, so these run the scripts of `sharded/` in subprocesses."""

import os
import pickle
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlin as jl

ROOT = Path(__file__).parents[1]
SCRIPTS = ROOT / "tests" / "sharded"
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu"}
PATIENCE = 600


def start(script, *arguments, **options):
    command = [sys.executable, SCRIPTS / script, *map(str, arguments)]
    return subprocess.Popen(command, env=ENVIRONMENT, **options)


@pytest.mark.parametrize(
    "checks",
    [
        "squared ill_conditioned poisson one_vs_all exchanged_bytes refusals",
        pytest.param("every_option degenerate", marks=pytest.mark.slow),
    ],
)
def test_four_devices(checks):
    process = start("devices.py", *checks.split())
    try:
        assert process.wait(PATIENCE) == 0
    finally:
        process.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="CPU collectives over TCP need Linux")
@pytest.mark.parametrize("extent", ["brief", pytest.param("thorough", marks=pytest.mark.slow)])
def test_two_processes_agree_with_one_device_and_fail_together(tmp_path, extent):
    (script,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/devices.md").read_text("utf-8"), re.S)
    (tmp_path / "launch.py").write_text(script)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    survivor, victim = (start("hosts.py", index, port, tmp_path, extent) for index in range(2))
    try:
        assert victim.wait(PATIENCE) == 9
        # The script's heartbeat is 10 s. JAX's other time limits are 100 s and more.
        assert survivor.wait(60) != 0
    finally:
        survivor.kill()
        victim.kill()

    cases = runpy.run_path(str(SCRIPTS / "cases.py"))
    found = [pickle.loads((tmp_path / f"{index}.pickle").read_bytes()) for index in range(2)]
    *tables, plain, lopsided, squared = zip(*found, strict=True)
    X, y, words, weight = map(np.concatenate, tables)
    for (first, second), expected in (
        (plain, jl.sweep(X, y, **cases["LOGISTIC"])),
        (lopsided, jl.sweep(X, words, sample_weight=weight, **cases["LOGISTIC"])),
    ):
        assert_array_equal(first.scores, second.scores)
        assert_array_equal(first.models.coef, second.models.coef)
        assert_allclose(first.scores, expected.scores, 1e-4)
        cases["same_model"](first.best_model(), expected.best_model())
    given = cases["problem"]("squared")
    exact = np.linalg.lstsq(np.c_[given["X"], np.ones(240)], given["y"])[0]
    for model in squared:
        assert_allclose(np.r_[model.coef, model.intercept], exact, 1e-6)
