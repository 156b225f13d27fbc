import pytest

from outhaul.errors import BadInput
from outhaul.spec.load import load_plan


def filled(text, value="in/a.fastq.gz"):
    plan = load_plan({"command": ["x", text], "params": {"f": value}})
    return plan.job_spec(plan.jobs[0], "run-1").command[1]


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("{{f.stem.stem}}", "in/a.fastq.gz", "a"),
        ("{{ f.stem.suffix }}{{f.suffix}}", "in/a.fastq.gz", ".fastq.gz"),
        ("{{f.parent.name}}-{{f.parent.parent}}", "x/y/z/a", "z-x/y"),
        ("{{f.stem.stem.stem}}", "a.gz", "a"),
        ("{{f.stem}}|{{f.suffix}}", "a.", "a.|"),
        ("{{f.stem}}|{{f.suffix}}", "in/.profile", ".profile|"),
    ],
)
def test_parts_chain(text, value, expected):
    assert filled(text, value) == expected


def test_chained_parts_find_a_column_and_fill_every_key(load, write):
    write("rows.csv", "Read File\nin/a.fq.gz\n")
    plan = load("""
        table: rows.csv
        id: "{{ReadFile.stem.stem}}"
        command: x > {{ReadFile.stem.stem}}.bam
        outputs: "{{ReadFile.stem.stem}}.bam"
    """)
    spec = plan.job_spec(plan.jobs[0], "run-1")
    assert (plan.jobs[0].id, spec.command, spec.outputs[0].path) == ("jobs/a", "x > 'a'.bam", "a.bam")


@pytest.mark.parametrize(
    "text",
    [
        *[
            "{{f.stem | upper}}",
            "{{ f|upper }}",
            "{{f + 1}}",
            "{{f -1}}",
            "{{f-1}}",
            "{{f[0]}}",
            "{{f.stem()}}",
        ],
        *["{{f:03d}}", "{{f.}}", "{{f..stem}}", "{{f stem}}", "{{f/x}}", "{{F | upper}}", "{{\xa0f}}"],
        *["{{job | upper}}", "{{g.stem.stem}}"],
    ],
)
def test_braces_that_start_with_a_parameter_and_mean_nothing_are_refused_with_their_escape(text):
    with pytest.raises(BadInput) as caught:
        filled(f"a {text} b")
    assert "{{" + text + "}}" in caught.value.remedy
    assert filled("{{" + text + "}}") == text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{{f.stem.steam}}", "Did you mean 'stem'?"),
        ("{{f.word}}", "Did you mean 'words'?"),
        ("{{f.words.name}}", "Put .words last"),
        ("{{f} x", "not closed"),
        ("{{f.stem > out", "not closed"),
        ("{{f.{{f}}}}", "hold other braces"),
    ],
)
def test_a_mistyped_template_is_refused_with_its_cause(text, words):
    with pytest.raises(BadInput) as caught:
        filled(text)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        *[
            "{{.Id}}",
            "{{.f}}",
            "{{json .f}}",
            "{{ event.payload.id }}",
            "{{format | upper}}",
            "{{1}}",
            "{{}}",
        ],
        *["{{f,g},h}", "{{f++} print}", "\\frac{{f}+1}{2}", '{{"f": 1}}'],
    ],
)
def test_other_programs_braces_stay_as_they_are(text):
    assert filled(text) == text


@pytest.mark.parametrize(
    "line",
    ["env: {A: '%s'}", "inputs: ['%s']", "outputs: ['%s']", "id: '%s'", "sweep: {n: '%s'}", "results: '%s'"],
)
def test_only_a_command_takes_words(refusal, line):
    assert refusal(f"command: x\n{line % '{{f.words}}'}\nparams: {{f: a}}") == (
        "jobs.yaml:2: {{f.words}} gives any number of words, and only a command can take those\n"
        "Write {{f}} for the value as one piece of text."
    )
