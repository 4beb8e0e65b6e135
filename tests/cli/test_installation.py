"""Installed outside the checkout, with nothing but its required packages, the demo runs.

These tests make virtual environments, and so need pip's package index.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(
    not os.environ.get("FUSEFFT_TEST_INSTALL"), reason="`make test` sets FUSEFFT_TEST_INSTALL"
)


def run(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.full)])
def test_the_demo_runs(origin, tmp_path):
    if origin == "wheel":
        clutter = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build", "dist")
        copy = shutil.copytree(ROOT, tmp_path / "copy", ignore=clutter)
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", copy, folder=tmp_path)
        (requirement,) = tmp_path.glob("fusefft-*.whl")
    else:
        requirement = f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", "environment", folder=tmp_path)
    programs = tmp_path / "environment" / ("Scripts" if os.name == "nt" else "bin")
    run(programs / "pip", "install", "--no-compile", requirement, folder=tmp_path)
    assert "These are the 5 targets" in run(programs / "fusefft", "demo", folder=tmp_path)
    assert (tmp_path / "range-doppler.png").exists()
    listed = ["--suite", "unbatched", "--lengths", "65536", "--milliseconds", "1"]
    assert "0 failed" in run(programs / "fusefft", "bench", *listed, folder=tmp_path)
    run(programs / "fusefft", "export", "library", "--name", "t", "--length", "8", folder=tmp_path)
    assert "t_run" in (tmp_path / "library" / "t.h").read_text()
    assert list((tmp_path / "environment").rglob("fusefft/py.typed"))
