"""What is checked, hidden and reused when a job file has the keys for big data."""

import os

import pytest

import outhaul
from outhaul import traffic
from outhaul.runner.hash_cache import BIG


def refusal(study, spec, **options):
    with pytest.raises(outhaul.BadInput) as caught:
        study.run(spec, **options)
    return str(caught.value)


def test_none_of_the_keys_makes_a_job_run_again(study):
    study.write("a", "in/a.txt")
    make = {"command": "cat in/a.txt > b.txt", "inputs": ["in"], "outputs": ["b.txt"]}
    use = {"command": "true", "needs": ["make"]}
    assert study.ran({"steps": {"make": make, "use": use}}) == ["make", "use"]
    study.write("junk", "in/a.log")
    make |= {
        "inputs": [{"path": "in", "exclude": "*.log", "on_target": True}, {"path": "b", "optional": True}],
        "outputs": [{"path": "b.txt", "temp": True}],
        "resources": {"disk": "1MB"},
        "publish": "out",
    }
    assert study.ran({"shared": True, "steps": {"make": make, "use": use}}) == []


def test_a_big_input_and_plugin_made_just_before_one_run_are_not_read_by_the_next(study):
    for name in ("ref", "tool"):
        (study.folder / name).write_bytes(name.encode() * BIG)
    spec = {"command": "wc -c ref $OUTHAUL_PLUGIN_TOOL/tool", "inputs": ["ref"], "plugins": ["tool"]}
    for expected in ({"ref", "the plugin tool"}, set()):
        read = set()
        with traffic.listening_to_hashing(lambda name, *_, read=read: read.add(name)):
            assert study.ran(spec, force=True) == ["jobs"]
        assert read == expected


def test_a_job_that_asks_for_more_disk_than_any_machine_has_is_refused(study):
    message = refusal(study, {"command": "true", "resources": {"disk": "900000TB"}})
    assert "job jobs fits no machine: it needs 900,000,000 GB of disk" in message


def test_a_selection_keeps_the_temp_output_that_a_job_outside_it_needs(study):
    make = {"command": "echo x > big", "outputs": [{"path": "big", "temp": True}]}
    spec = {"steps": {"make": make, "use": {"command": "cat big", "each": "make", "sweep": {"n": "1..2"}}}}
    assert study.ran(spec, limit=1) == ["make", "use/n=1"]
    assert study.ran(spec) == ["use/n=2"]
    assert not (study.results / "make/big").exists()


@pytest.mark.parametrize(
    ("sweep", "output", "message"),
    [
        ({"k": ["x"], "s": ["a", "b"]}, "o.bam", 'bams/o.bam\nWrite publish: "bams/{{s}}"'),
        ({"s": ["a", "b"], "n": "1..2"}, "o.bam", '"bams/{{s}}/{{n}}", or put {{s}}-{{n}} in'),
        ({"s": ["a", "A"]}, "{{s}}.bam", 'ignores letter case\nWrite publish: "bams/{{job}}"'),
    ],
)
def test_a_clash_of_published_names_is_refused_before_the_run(study, sweep, output, message):
    spec = {"command": "true", "sweep": sweep, "outputs": [output], "publish": "bams"}
    assert message in refusal(study, spec)


def test_two_steps_clash_also_through_a_link_but_not_by_an_output_that_is_not_published(study):
    (study.folder / "alias").symlink_to("bams")
    step = {"command": "touch o.bam", "outputs": ["o.bam"], "publish": "bams"}
    other = step | {"publish": "alias"}
    assert "a publish folder of its own" in refusal(study, {"steps": {"a": step, "b": other}})
    assert study.ran({"steps": {"a": step, "b": other | {"outputs": [{"path": "o.bam", "temp": True}]}}})


@pytest.mark.parametrize(
    ("publish", "output", "message"),
    [
        ("results", "o", "inside the results"),
        ("results/bams", "o", "inside the results"),
        (".", "results/o", "inside the results"),
        ("../home/bams", "o", "inside OUTHAUL_HOME"),
        ("jobs.yaml", "o", "it is a file"),
        ("jobs.yaml/bams", "o", "jobs.yaml is a file"),
    ],
)
def test_a_place_that_cannot_take_published_files_is_refused(study, publish, output, message):
    assert message in refusal(study, {"command": "true", "outputs": [output], "publish": publish})


@pytest.mark.parametrize(
    ("publish", "results"),
    [(".", "results"), ("empty", "results"), ("out/{{f.stem}}/new", "out/results")],
)
def test_published_files_are_no_input_of_the_next_run_and_the_users_own_still_are(study, publish, results):
    study.write("a", "a.txt")
    (study.folder / "empty").mkdir()
    spec = {
        "command": "cp {{f}} sub/{{f.stem}}.txt; cp {{f}} {{f.stem}}.out.txt",
        "sweep": {"f": {"glob": "**/*.txt"}},
        "id": "{{f.name}}",
        "inputs": ["."],
        "plugins": ["."],
        "outputs": ["sub/*", "{{f.stem}}.out.txt"],
        "publish": publish,
        "results": results,
    }
    assert study.ran(spec) == ["jobs/a.txt"]
    assert study.ran(spec) == []
    folder = study.folder / publish.replace("{{f.stem}}", "a")
    (folder / "sub/mine.txt").write_text("mine")
    os.unlink(folder / "a.out.txt")
    (folder / "a.out.txt").write_text("edited")
    assert {job.id for job in study.run(spec).jobs} == {"jobs/a.out.txt", "jobs/a.txt", "jobs/mine.txt"}


def test_a_path_that_names_a_published_folder_means_its_files(study):
    make = {"command": "echo x > a.bam", "outputs": ["a.bam"], "publish": "bams"}
    study.ran({"steps": {"make": make}})
    use = {"command": "cat {{f}}", "sweep": {"f": {"glob": "bams/*"}}, "id": "{{f.stem}}", "inputs": ["bams"]}
    assert study.ran({"steps": {"make": make, "use": use}}) == ["use/a"]
