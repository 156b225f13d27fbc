"""Fuzzes the reader of shell commands: `python -m tests.fuzz.shell`."""

from tests.fuzz.job_file_fuzzer import fuzz, plan_and_fill

SEEDS = [
    "echo {{v}} '{{v}}' \"$x{{v}}\" {{v.words}} > out # {{v}}",
    'x="$(case a in a|b) cat <(echo {{v}});; esac)"; a=(1 {{v.words}}); a[1]+=2',
    "cat <<-'A' <<B\n\t{{v}}\n\tA\n$(echo {{v}}) `x` \\\n{{v}}\nB\n",
    "[[ {{v}} == a && 1 -eq $((1 << 2)) ]] && for x in ${y:-'z'} $'\\''; do read -p {{v}} z; done",
    "{{v.words}} bash -o pipefail -c 'echo {{v}}' 2>&1 | { printf -v x {{v.words}}; }",
]
WORDS = [
    *["{{v}}", "{{v.words}}", "$(", "$((", "))", "${", "$[", "<<E\n", "\nE\n", "\\\n", "[[ ", " ]]", ";;"],
    *["case a in ", "esac", "eval ", "declare -i ", "function ", "sh -c ", "{1..", "a=(", ">&", "printf "],
]


def check(data, folder):
    command = data.decode(errors="ignore")
    for shell in ("bash", "sh"):
        keys = {"command": command, "shell": shell, "sweep": {"v": ["a", "", "$(b) 'c d'"]}}
        for spec in plan_and_fill(keys, folder):
            assert "\0" not in spec.command
            assert "{{" in command or spec.command == command


if __name__ == "__main__":
    fuzz(check, SEEDS, WORDS)
