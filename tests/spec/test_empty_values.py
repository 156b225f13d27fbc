"""An empty value in the path of an input, as in a table of single and paired reads."""

import pytest

WHOLE_FOLDERS = [
    *["{{mate}}", "data/{{mate}}", "./{{mate}}", "../{{mate}}/", "/data/{{mate}}", "s3://bucket/{{mate}}"],
    *[
        "data/{{mate}}*",
        "data/*{{mate}}*.*",
        "data/{{mate}}/**",
        "{{mate}}/*",
        "data/{{mate}}{{mate.suffix}}",
    ],
    *["{{mate.parent}}", "data/{{mate.parent}}/{{mate.name}}"],
]


@pytest.fixture(autouse=True)
def _table(write):
    write("rows.csv", "sample,mate\none,b.fq\ntwo,\n")


def job_file(entry):
    return f"command: x\ninputs: [{entry}]\ntable: rows.csv\nid: '{{{{sample}}}}'"


def sources(plan):
    return [plan.job_spec(job, "run-1").inputs[0].source for job in plan.jobs]


@pytest.mark.parametrize("path", WHOLE_FOLDERS)
def test_an_empty_value_never_stages_a_whole_folder_and_the_offered_entry_stages_nothing(load, refusal, path):
    message = refusal(job_file(f"'{path}'"))
    assert message.startswith("jobs.yaml:2: {{mate")
    assert "(in the job jobs/two)" in message
    offered = message.rpartition(" write ")[2].removesuffix(".")
    assert [bool(source) for source in sources(load(job_file(offered)))] == [True, False]


def test_the_offered_entry_keeps_a_chosen_name(refusal):
    message = refusal(job_file("{mate.fq: 'data/{{mate}}'}"))
    assert "would be all of 'data/'" in message
    assert '{path: "data/{{mate}}", as: "mate.fq", optional: true}' in message


@pytest.mark.parametrize(
    ("path", "source", "is_noted"),
    [
        ("data{{mate}}", "data", False),
        ("data/a{{mate}}.csv", "data/a.csv", False),
        ("data/{{mate}}/raw", "data//raw", True),
        ("{{mate}}/lib", "/lib", True),
        ("data/{{mate}}*.fq", "data/*.fq", True),
    ],
)
def test_a_path_that_still_names_something_is_kept_with_a_note_if_it_may_be_too_much(
    load, path, source, is_noted
):
    plan = load(job_file(f"'{path}'"))
    assert sources(plan)[1] == source
    note = f"jobs.yaml:2: where {{{{mate}}}} is empty, this input is '{source}'."
    assert any(one.startswith(note) for one in plan.notes) == is_noted
    assert sources(load(job_file(f"{{path: '{path}', optional: true}}")))[1] == ("" if is_noted else source)


def test_a_dot_asks_for_the_folder_itself(load):
    assert sources(load("{command: x, params: {part: .}, inputs: 'data/{{part}}'}")) == ["data/."]
