"""Fuzzes templates, with their values, in each key that takes one: `python -m tests.fuzz.templates`."""

from tests.fuzz.job_file_fuzzer import fuzz, plan_and_fill

# The first byte of an input chooses among these. The rest is a template, a NUL, and the value of `v`.
PLACES = [
    lambda text: {"command": text.split("|")},
    lambda text: {"command": f"x {text}", "inputs": [text]},
    lambda text: {"inputs": [{"path": text, "as": text, "exclude": text, "optional": True}]},
    lambda text: {"outputs": [text], "publish": text},
    lambda text: {"env": {"PATH": text}},
    lambda text: {"id": text},
    lambda text: {"results": text},
    lambda text: {"resources": {"memory": text}},
    lambda text: {"resources": {"time": text}},
    lambda text: {"checkpoint": {"paths": "s", "exit_code": text}},
    lambda text: {"sweep": {"n": text}},
    lambda text: {"sweep": {"n": {"glob": text}}},
    lambda text: {
        "sweep": {"n": dict(zip(("from", "to", "step"), text.split("|"), strict=False))},
        "sample": 9,
    },
    lambda text: {
        "sweep": {"n": dict(zip(("from", "to", "count", "log"), text.split("|"), strict=False))},
        "sample": 9,
    },
]
TEXTS = [
    "data/{{v.stem.name}}\0a.b.c",
    "sh|-c|x {{v.words}}\0a 'b c'",
    "{{v}}|1e3|7\0.5",
    "1|{{v}}|5|true\0 9",
]
SEEDS = [chr(number) + text for number in range(len(PLACES)) for text in TEXTS]
WORDS = [
    "{{",
    "}}",
    "{{v}}",
    "{{run}}",
    ".words",
    ".parent",
    ".suffix",
    "..",
    "**/",
    "e-300",
    "e300",
    "9" * 20,
]


def check(data, folder):
    if data:
        text, _, value = data[1:].decode(errors="ignore").partition("\0")
        keys = PLACES[data[0] % len(PLACES)](text)
        for spec in plan_and_fill({"command": "x", "params": {"v": value}, **keys}, folder):
            assert "\0" not in "".join([*spec.command, *(entry.source for entry in spec.inputs)])


if __name__ == "__main__":
    fuzz(check, SEEDS, WORDS)
