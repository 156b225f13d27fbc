"""What the fuzzers of job files, templates and shell commands share.

They need `pip install atheris`, and take libFuzzer's options, such as `-max_total_time=60`. Any error other
than `BadInput` is a fault, and so is an input that takes over ten seconds. No job is ever run. The
corpus, and any input that failed, stay in a temporary folder whose name starts with `outhaul-fuzz-`.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["outhaul"]):
    from outhaul.errors import BadInput
    from outhaul.spec import limits
    from outhaul.spec.files import Folder
    from outhaul.spec.load import load_plan


def plan_and_fill(source, folder):
    """The specs of the first jobs, or none if the source is refused."""
    with suppress(BadInput):
        plan = load_plan(source, folder=folder)
        return [plan.job_spec(job, "run-1") for job in plan.jobs[:20]]
    return []


def _confine(folder):
    """Escapes and templates can spell a path or a URL that the input's bytes do not show."""
    resolve = Folder.resolve

    def confined(self, path):
        if "://" not in path and not path.startswith("~") and ".." not in path.split("/"):
            location = resolve(self, path)
            if Path(location).is_relative_to(folder):
                return location
        raise BadInput("this is outside the fuzzer's folder")

    Folder.resolve = confined


def fuzz(check, seeds, words):
    """Calls `check(data, folder)` until it fails. `words` are pieces for the fuzzer to put in its inputs."""
    limits.JOBS = 300
    top = Path(tempfile.mkdtemp(prefix="outhaul-fuzz-")).resolve()
    folder, corpus = top / "study", top / "corpus"
    (folder / "data").mkdir(parents=True)
    corpus.mkdir()
    (folder / "data/a.txt").touch()
    (folder / "rows.csv").write_text("file,Sample ID\na.txt,one\n,two\n")
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed.encode())
    spelled = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in words)
    (top / "words").write_text("".join(f'"{word}"\n' for word in spelled))
    _confine(folder)

    def check_unless_remote(data):
        if b"://" not in data:
            check(data, folder)

    options = [f"-dict={top}/words", f"-artifact_prefix={top}/", "-timeout=10", "-max_len=2048"]
    atheris.Setup([sys.argv[0], *options, *sys.argv[1:], str(corpus)], check_unless_remote)
    atheris.Fuzz()
