"""A stored home and project, with a paused run. `python -m tests.compatibility.sample NAME` records one.

Record a new sample when a stored format changes. Never change or remove an old one.
"""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.testbed.processes import eventually

SAMPLES = Path(__file__).parent / "samples"
ROOT = "@ROOT@"
"""Stands for the folder that holds `home` and `project`."""

JOBS = """\
name: sample
target: {kind: local, slots: 2}
plugins: [tool]
steps:
  greet:
    sweep: {name: [ada, bo]}
    inputs: [greeting.txt]
    command: greet {{name}} > out
    outputs: [out]
  count:
    needs: [greet]
    inputs: [count.sh]
    command: [bash, count.sh]
    outputs: [out]
    checkpoint: {paths: [state]}
  report:
    needs: [greet, count]
    command: cat needs/greet/*/out needs/count/out > out; greet all >> out
    inputs: [greeting.txt]
    outputs: [out]
"""
COUNT = """\
if test -e state; then cp state out; echo resumed; exit; fi
trap 'echo "saved by attempt $OUTHAUL_ATTEMPT" > state; exit 85' TERM
echo fresh
while true; do sleep 0.1; done 2> /dev/null
"""
FILES = {
    "jobs.yaml": JOBS,
    "count.sh": COUNT,
    "greeting.txt": "hello\n",
    "tool/bin/greet": '#!/bin/sh\necho "$(cat greeting.txt) $1"\n',
}


def restore(name, root):
    """Lay the sample out as `root`/home and `root`/project."""
    shutil.copytree(SAMPLES / name, root, dirs_exist_ok=True)
    dump = root / "home/ledger.sql"
    with closing(sqlite3.connect(root / "home/ledger.db")) as db:
        db.executescript(dump.read_text().replace(ROOT, str(root)))
    dump.unlink()


def _run_and_pause(root):
    project = root / "project"
    for name, text in FILES.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    (project / "tool/bin/greet").chmod(0o755)
    options = {"cwd": project, "env": {"PATH": os.defpath, "OUTHAUL_HOME": str(root / "home")}}

    def outhaul(*arguments):
        return subprocess.run([sys.executable, "-m", "outhaul", *arguments], capture_output=True, **options)

    try:
        outhaul("run", "jobs.yaml", "--detach").check_returncode()
        eventually(lambda: outhaul("logs", "last", "count").stdout == b"fresh\n", seconds=300)
        outhaul("pause", "last").check_returncode()
        eventually(lambda: b'"terminated"' in outhaul("status", "--json").stdout)
    finally:
        outhaul("server", "stop")


def record(name):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        _run_and_pause(root)
        with closing(sqlite3.connect(root / "home/ledger.db")) as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            dump = "\n".join(["PRAGMA journal_mode = WAL;", *db.iterdump()])
        dump = dump.replace(str(root), ROOT).replace(socket.gethostname(), "localhost")
        (root / "home/ledger.sql").write_text(f"{dump}\nPRAGMA user_version = {version};\n")
        # These hold a password, or belong to the machine that they were made on.
        left_out = shutil.ignore_patterns("server", "machine", "cache", ".outhaul", "*.db*", "environment.*")
        shutil.copytree(root, SAMPLES / name, ignore=left_out)


if __name__ == "__main__":
    record(*sys.argv[1:])
