"""The suite ends, however it was started and wherever a test is stuck."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
STUCK = """
import ctypes, signal, time

def test_in_python():
    time.sleep(3600)

def test_without_the_gil():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    ctypes.CDLL(None).sleep(3600)

def test_with_the_gil():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    ctypes.PyDLL(None).sleep(3600)

def test_that_follows():
    pass
"""


def run_pytest(*args, **how):
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *args], capture_output=True, text=True, **how
    )


def test_stuck_tests_fail_and_the_rest_still_run(tmp_path):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "test_stuck.py").write_text(STUCK)
    result = run_pytest("-n", "1", "-o", "timeout=4", cwd=tmp_path)
    assert "3 failed, 1 passed" in result.stdout
    assert all(f"in test_{how}_the_gil" in result.stderr for how in ("with", "without"))


@pytest.mark.parametrize("workers", ["0", "1"])
def test_ctrl_c_is_tested_in_a_background_job_too(workers):
    result = run_pytest(
        *("-n", workers, "tests/simulator/test_engine.py", "-k", "ctrl_c"),
        cwd=ROOT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
    )
    assert "1 passed" in result.stdout
