"""Notes before the run, on what is allowed but may not be meant."""

import pytest

from outhaul.spec.load import load_plan


@pytest.mark.parametrize(
    ("given", "value", "remedy"),
    [
        ("1-10", "1-10", "write 1..10"),
        ("01 \u2013 10", "01 \u2013 10", "write 01..10"),
        ("'1:{{top}}'", "1:9", "write 1..9"),
        ("-5 to 5", "-5 to 5", "write -5..5"),
        ("[1-10]", "1-10", "write 1..10"),
        ("[1..10, 20]", "1..10", "write 1..10, with no brackets"),
        ("0.1-0.5", "0.1-0.5", "{from: 0.1, to: 0.5, count: 5}"),
        ("0:10:2", "0:10:2", "step: 2"),
        ("range(10)", "range(10)", "step: 2"),
        ("a, b", "a, b", "write a list"),
        ("1 2 3", "1 2 3", "write a list"),
        ("in/*.txt", "in/*.txt", '{glob: "in/*.txt"}'),
    ],
)
def test_one_value_that_looks_like_many_stays_one_and_gets_a_note(load, given, value, remedy):
    plan = load(f"command: x\nsweep:\n  n: {given}\nparams: {{top: 9}}")
    (note,) = plan.notes
    assert plan.jobs[0].params["n"] == value
    assert note.startswith(f"jobs.yaml:3: '{value}' is one value of n")
    assert remedy in note


@pytest.mark.parametrize(
    "given", ["1..10", "5", "-5", "1e-4", "2024-03", "2024-03-01", "[0-17, 18-64]", "['a,b']", "../a", "a b"]
)
def test_an_ordinary_sweep_gets_no_note(load, given):
    assert load(f"command: x\nsweep:\n  n: {given}").notes == ()


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("PATH", "/x:$PATH", 'export PATH="/x:$PATH";'),
        ("PYTHONPATH", "/x:~/lib", 'export PYTHONPATH="/x:$HOME/lib";'),
        ("OUT", "${scratch}/a", "${scratch} in OUT is not expanded"),
        ("THREADS", "$(nproc)", "$(...) in THREADS is not expanded"),
        ("CACHE", "~/cache", "~ in CACHE is not expanded"),
    ],
)
def test_a_variable_that_looks_as_if_it_expands_stays_text_and_gets_a_note(load, name, value, words):
    plan = load(f"command: x\nenv: {{{name}: '{value}'}}")
    (note,) = plan.notes
    assert plan.job_spec(plan.jobs[0], "run-1").env == {name: value}
    assert note.startswith("jobs.yaml:2: env is plain text")
    assert words in note


def test_other_dollars_and_tildes_get_no_note(load):
    assert load("command: x\nenv: {A: '^a$', B: $5, C: pa$word, D: y ~ x, E: '{print $1}'}").notes == ()


def notes(entry, command, value, **keys):
    sweep = {"fq": ["near.gz", value]}
    return load_plan({"command": command, "inputs": [entry], "sweep": sweep, **keys}).notes


@pytest.mark.parametrize(
    ("entry", "command", "value", "arrives", "write"),
    [
        ("{{fq}}", "gunzip {{fq}}", "/data/a.gz", "a.gz", "{{fq.name}}"),
        ("{{fq}}", ["gunzip", "--in={{fq}}"], "../data/a.gz", "a.gz", "{{fq.name}}"),
        ("{{fq}}", "gunzip {{fq.parent}}/{{fq.name}}", "~/a.gz", "a.gz", "{{fq.name}}"),
        ("{{fq}}", "gunzip {{fq}}", "s3://bucket/a.gz", "a.gz", "{{fq.name}}"),
        ("{{fq}}", "gunzip {{fq}}", "http://[odd/a.gz", "a.gz", "{{fq.name}}"),
        ("{{fq}}", "gunzip {{fq}}/a.gz", "/data/reads/", "reads", "{{fq.name}}"),
        ("{{fq}}/a.gz", "gunzip {{fq}}/a.gz", "/data", "a.gz", "a.gz"),
        ("{{fq}}.bai", "rm {{fq}}.bai", "/data/a", "a.bai", "{{fq.name}}.bai"),
        ("../data/{{fq}}", "gunzip ../data/{{fq}}", "b.gz", "near.gz", "{{fq.name}}"),
        ("/data/ref.fa", "index /data/ref.fa", "b.gz", "ref.fa", "ref.fa"),
        ({"reads.gz": "{{fq}}"}, "gunzip {{fq}}", "/data/a.gz", "reads.gz", "reads.gz"),
        ({"in/": "{{fq}}"}, "gunzip {{fq}}", "/data/a.gz", "in/a.gz", "in/{{fq.name}}"),
    ],
    ids=str,
)
def test_a_command_that_passes_over_an_inputs_copy_gets_a_note(entry, command, value, arrives, write):
    (note,) = notes(entry, command, value)
    assert f"arrives in the job's folder as {arrives}," in note
    assert note.endswith(f"write {write}.")


def test_an_absolute_path_inside_the_job_files_folder_is_offered_a_name(tmp_path):
    (note,) = notes("{{fq}}", 'gunzip "$IN"', f"{tmp_path}/data/a.gz", env={"IN": "{{fq}}"})
    assert "as data/a.gz," in note
    assert 'add as: "{{fq.name}}"' in note


def test_an_outside_path_is_found_in_any_job_and_through_each():
    first = {"command": "x", "sweep": {"fq": [*map(str, range(2000)), "/data/a.gz"]}}
    second = {"command": "gunzip {{fq}}", "each": "first", "inputs": "{{fq}}"}
    (note,) = load_plan({"steps": {"first": first, "second": second}}).notes
    assert "steps.second.inputs[0]: the input /data/a.gz" in note


def test_a_note_shows_no_password():
    (note,) = notes("{{fq}}", "cat {{fq}}", "sftp://alice:hunter2@host/a.gz")
    assert "hunter2" not in note


@pytest.mark.parametrize(
    ("entry", "command", "value"),
    [
        ("{{fq}}", "gunzip {{fq.name}}", "/data/a.gz"),
        ("{{fq}}", "gunzip {{fq}}", "data/a..gz"),
        ("/ref", "cat /reference ./ref a/ref", "b.gz"),
        ({"path": "{{fq}}", "on_target": True}, "zcat {{fq}}", "/data/a.gz"),
    ],
    ids=str,
)
def test_a_command_that_uses_the_copy_gets_no_note(entry, command, value):
    assert notes(entry, command, value) == ()
