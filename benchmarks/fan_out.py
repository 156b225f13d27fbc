"""Jobs that are made at run time, beside the same jobs written as a sweep."""

import os

from benchmarks.bench import check_outputs, ratio_row

JOBS = int(os.environ.get("OUTHAUL_FAN_OUT_JOBS", 100_000))
PARENTS = JOBS // 100
LIMIT = 1.25
_ECHO = {"shell": "sh", "command": "echo {{n}} > out.txt", "outputs": ["out.txt"], "id": "{{n}}"}
_COPY = {"shell": "sh", "command": "cat {{f}} > out.txt", "outputs": ["out.txt"], "id": "{{f.name}}"}
_FILES = f"mkdir in; seq {JOBS} | awk '{{ f = \"in/\" $1; print > f; close(f) }}'"


def _measure(bench, steps, prepare=""):
    def measure():
        folder = bench.folder()
        if prepare:
            bench.time(prepare, folder)
        timing = bench.outhaul("run", bench.job_file(folder, steps=steps), "--slots", 2)
        check_outputs(JOBS, lambda n: folder / f"results/job/{n}/out.txt")
        return timing.seconds

    return measure


def fan_out(bench):
    """100,000 tiny jobs that are made from one table, from many, and from as many files."""
    from_rows = {**_ECHO, "each": {"step": "split", "table": "rows.csv"}}
    one = {"command": f"(echo n; seq {JOBS}) > rows.csv", "outputs": ["rows.csv"]}
    many = {
        "sweep": {"part": f"1..{PARENTS}"},
        "command": f"(echo n; seq {{{{part}}}} {PARENTS} {JOBS}) > rows.csv",
        "outputs": ["rows.csv"],
    }
    from_files = {**_COPY, "each": {"step": "split", "glob": "in/*", "as": "f"}}
    sweep, table, tables, swept_files, files = bench.medians(
        _measure(bench, {"job": {**_ECHO, "sweep": {"n": f"1..{JOBS}"}}}),
        _measure(bench, {"split": one, "job": from_rows}),
        _measure(bench, {"split": many, "job": from_rows}),
        _measure(bench, {"job": {**_COPY, "sweep": {"f": {"glob": "in/*"}}, "inputs": ["{{f}}"]}}, _FILES),
        _measure(bench, {"split": {"command": _FILES, "outputs": ["in"]}, "job": from_files}),
    )
    yield ratio_row(f"{JOBS:,} tiny jobs from one job's table", table, sweep, "a sweep", LIMIT)
    yield ratio_row(f"The same from the tables of {PARENTS:,} jobs", tables, sweep, "a sweep", LIMIT)
    yield ratio_row("As many from one job's files", files, swept_files, "a sweep over files", LIMIT)


CASES = (fan_out,)
