"""The fault run and the run of many monitors, at sizes that suit CI. benchmarks/ has them in full."""

import subprocess
import sys

import pytest

from support import ROOT

BENCHMARKS = ROOT / "benchmarks"


def run(script, *options):
    result = subprocess.run([sys.executable, BENCHMARKS / script, *options], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr[-5000:]
    assert "Traceback" not in result.stderr
    return result.stdout


def test_the_books_balance_after_one_fault_of_each_kind():
    assert "16 faults" in run("faults.py", "--faults=16", "--no-problem")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_500_monitors_run_in_one_service():
    assert "| 500 | 50 |" in run("endurance.py", "--windows=0")
