"""Fuzzes the readers of YAML, JSON and TOML job files: `python -m tests.fuzz.job_files`."""

import json

import yaml

from tests.fuzz.job_file_fuzzer import fuzz, plan_and_fill

# The first byte of an input chooses its format.
SUFFIXES = ("yaml", "json", "toml")
YAML = [
    """
params: {top: 3}
steps:
  fit: &fit
    table: rows.csv
    sweep: {seed: "1..{{top}}", rate: {from: 1e-4, to: 0.1, count: 4, log: true}}
    sample: {count: 5, seed: 1}
    inputs: [{path: "data/{{file}}", optional: true, exclude: ["*.log"]}, {b: data}]
    command: fit {{file.stem}} {{rate}}
    outputs: [model.json, {path: log, temp: true}]
  score: {each: fit, command: [score, "{{seed.words}}"], outputs: s, publish: "out/{{seed}}"}
  best: {command: pick, needs: [{step: score, into: all}]}
""",
    "{command: x, sweep: {n: {from: 10, to: -2.5, step: -0.5}, m: 1-10}, id: '{{n}}/{{m}}', sample: 3}",
    "{command: x, sweep: {n: {from: 0, to: 1, count: 7}, f: {glob: '**/*.txt'}}, env: {PATH: 'x:$PATH'}}",
    "{command: x, resources: {memory: [1GB, 2GiB], time: 1h30m, cores: 2, disk: 5G}, retries: 1, history: 2}",
    "{command: x, checkpoint: {paths: s, signal: USR1, every: '01:30:00'}, secrets: K, plugins: [data]}",
    "{command: x, name: a, results: 'out/{{run}}', target: {kind: local, slots: 2}, shell: sh}",
    "steps:\n  a: &a {command: x, pip: [numpy]}\n  b:\n    <<: *a\n    command: |\n      y\n",
]
TOML = [
    "command = 'x {{n}}'\nsweep.n = {from = 0.1, to = 1_0, step = 0.5} # c\n[env]\n\"A\" = '''b'''\n",
    '[steps.a]\ncommand = ["x", 2024-01-02 03:04:05]\n[[steps.a.outputs]]\npath = """o"""\ntemp = true\n',
]
SEEDS = [
    *("0" + text for text in YAML),
    *("1" + json.dumps(yaml.safe_load(text)) for text in YAML),
    *("2" + text for text in TOML),
]
WORDS = [
    "{{",
    "}}",
    "{{n}}",
    "..",
    "null",
    "<<: ",
    "!!str ",
    "? ",
    "---\n",
    "\\u0000",
    "\\ud800",
    "e-300",
    "9" * 30,
]


def check(data, folder):
    if data:
        path = folder / f"jobs.{SUFFIXES[data[0] % 3]}"
        path.write_bytes(data[1:])
        plan_and_fill(path, folder)


if __name__ == "__main__":
    fuzz(check, SEEDS, WORDS)
