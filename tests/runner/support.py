"""Helpers for tests that run real processes. Waits are generous, and no test depends on how fast a machine is."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
PATIENCE = 90


def wait_for(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def jot(path, **values):
    """Leave a line for the test, from any process."""
    with open(path, "a") as file:
        file.write(json.dumps(values) + "\n")


def jotted(path):
    text = Path(path).read_text() if Path(path).exists() else ""
    return [json.loads(line) for line in text.splitlines(keepends=True) if line.endswith("\n")]


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def first_to_claim(path):
    """True for exactly one caller, across processes and runs."""
    try:
        Path(path).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def start_sleeper():
    """A grandchild in a session of its own, which no signal to the worker's group would reach."""
    command = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
    return subprocess.Popen(command, start_new_session=sys.platform == "linux").pid


def hang_in_native_code():
    import ctypes

    while True:
        ctypes.PyDLL(None).sleep(600)  # keeps the interpreter's lock, so no handler or thread can run


def launch(folder, source, *arguments, **options):
    script = Path(folder, "script.py")
    script.write_text(textwrap.dedent(source))
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, script, *map(str, arguments)], cwd=folder, env=environment, **options)


def output_of(process, status=0):
    output = process.communicate(timeout=4 * PATIENCE)[0]
    assert process.returncode == status, output
    return output
