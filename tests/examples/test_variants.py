import shutil
import subprocess

import pytest
import yaml

from tests.project import EXAMPLES
from tests.testbed.processes import eventually

STUDY = EXAMPLES / "variants"
CHUNKS = {f"call/{number:04}" for number in range(1, 8)}


def in_a_shell(folder, *arguments):
    """The VCF that the study's commands write without Outhaul."""
    folder.mkdir()
    done = subprocess.run(
        ["bash", STUDY / "plain.sh", *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, f"Run tests/testbed/install-variants.sh as root.\n{done.stderr}"
    return (folder / "variants.vcf").read_text()


def calls(vcf):
    """Each sample's variants, as the lines of `planted.tsv`."""
    header, *rows = [line.split("\t") for line in vcf.splitlines() if not line.startswith("##")]
    return {
        "\t".join([sample, row[0], row[1], row[3], row[4], cell[:3]])
        for row in rows
        for sample, cell in zip(header[9:], row[9:], strict=True)
        if "1" in cell[:3]
    }


@pytest.mark.slow
def test_the_study_matches_a_plain_shell_through_a_kill_and_reruns_only_from_the_caller(project, tmp_path):
    shutil.copytree(STUDY, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("results"))

    def run(*arguments):
        project.cli("run", "variants.yaml", *arguments)
        return outcome()

    def outcome():
        return {job.id for job in project.status().jobs if job.attempts}, project.read("filter/variants.vcf")

    # Each caller notes its start, and the third waits, so that the controller dies among the chunks.
    starts, gate, spec = (
        tmp_path / "starts",
        tmp_path / "gate",
        yaml.safe_load((STUDY / "variants.yaml").read_text()),
    )
    wait = f"until [ $(wc -l < {starts}) -lt 3 -o -e {gate} ]; do sleep 0.1; done"
    spec["steps"]["call"]["command"] = (
        f"echo {{{{chunk}}}} >> {starts}; {wait}\n{spec['steps']['call']['command']}"
    )
    controller = project.start("run", project.write(spec, "variants.yaml"), "--slots", "1")
    eventually(lambda: starts.exists() and len(starts.read_text().split()) == 3)
    controller.kill()
    controller.wait()
    gate.touch()
    project.cli("resume", "last")
    assert sorted(starts.read_text().split()) == [f"chunks/{number:04}.bed" for number in range(1, 8)]
    ran, first = outcome()
    assert len(ran) == 18
    assert ran > CHUNKS
    assert first == in_a_shell(tmp_path / "usual")
    planted = {
        line for path in project.results.glob("reads/*/planted.tsv") for line in path.read_text().splitlines()
    }
    assert len(planted) == 36
    assert calls(first) == planted
    assert f"```\n{project.read('summary/summary.csv')}```" in (STUDY / "README.md").read_text()

    ran, strict = run("--set", "min_base_quality=30")
    assert ran == {*CHUNKS, "merge", "filter", "summary"}
    assert first != strict == in_a_shell(tmp_path / "strict", "30")

    assert run() == (set(), first)
    project.cli("verify", "last")


@pytest.mark.slow
@pytest.mark.xdist_group("slurm")
def test_the_study_runs_on_slurm_with_no_change_but_its_target(project, slurm, tmp_path):
    shutil.copytree(STUDY, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("results"))
    project.cli("run", "variants.yaml", "--target", project.write(slurm.target, "cluster.yaml"))
    assert project.read("filter/variants.vcf") == in_a_shell(tmp_path / "plain")
    assert slurm.leftovers() == []
