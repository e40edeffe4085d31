"""Run a program that has to succeed."""

import subprocess


def run_tool(*command, stdin="", cwd=None):
    """Its standard output."""
    command = list(map(str, command))
    result = subprocess.run(command, input=stdin, cwd=cwd, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout
