"""Commands are filled in, then run by the real shells."""

import random
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outhaul.errors import BadInput
from outhaul.spec.load import load_plan

SHELLS = {"bash": ["bash", "-e", "-o", "pipefail", "-c"], "sh": ["sh", "-c"]}
ONE_LINE = "a[$(touch ran)]  `touch ran` '; touch ran; ' \"; touch ran; \" * ~ $HOME \\' \\\" {a,b} #) é \\"
AWKWARD = [ONE_LINE, "x\ntouch ran\nEOF\ntouch ran", "", "2", "-n", "a=b", "done", "{{v}}", "%s", "\x01\x7f"]

# Each prints <value>.
PORTABLE = [
    "printf '<%s>' {{v}}",
    "printf %s '<{{v}}>'",
    'printf %s "<{{v}}>"',
    "printf %s \\<{{ v }}\\>",
    "printf '<%s>' {{v}}>out; cat out",
    "printf %s \"$(printf '<%s>' {{v}})\"",
    'printf %s "$(printf %s "$(printf %s \'<{{v}}>\')")"',
    'e=; printf %s "<$e{{v}}>"',
    "e=; printf '<%s>' $e{{v}}",
    'printf %s "<${e:-}{{v}}>"',
    "x={{v}}; printf '<%s>' \"$x\"",
    "export X={{v}}; printf '<%s>' \"$X\"",
    "# it's {{v}} \"\nprintf '<%s>' {{v}} # {{v}}",
    ": a#'b'; printf '<%s>' {{v}}",
    ": \"it's\" '\"' \\' \\\"; printf '<%s>' {{v}}",
    ": `echo \"'\"` $((1 << (2))) ${#0} $#; printf '<%s>' {{v}}",
    "printf %s \"$(case a in b) ;; a|c) printf '<%s>' {{v}};; esac)\"",
    'printf %s "$(case a in (a) :;; esac)<{{v}}>"',
    'printf %s "$(echo case a in a >/dev/null)<{{v}}>"',
    "printf %s \"$( (printf '<%s>' {{v}}) )\"",
    "cat <<EOF >out\nit's \"\nEOF\nprintf '<%s>' {{v}}",
    "cat <<-'A' <<B >out\n\t'\n\tA\n`:`\"\nB\nprintf '<%s>' {{v}}",
    "f() { printf '<%s>' \"$1\"; }; f \\\n  {{v}}",
    "for x in {{v}}; do printf '<%s>' \"$x\"; done",
    "case {{v}} in {{v}}) printf '<%s>' {{v}};; esac",
    'sh -c \'printf "<%s>" "$1"\' sh {{v}}',
]
BASH_ONLY = [
    "[[ {{v}} == {{v}} && 1 -eq 1 ]] && printf '<%s>' {{v}}",
    "a=(one {{v}}); printf '<%s>' \"${a[1]}\"",
    'printf %s "$(a=({{v}} "{{v}}"); printf \'<%s>\' "${a[0]}")"',
    "cat <(printf '<%s>' {{v}})",
    ": $'\\''; printf '<%s>' {{v}}",
    "for ((i = 0; i < 1; i++)); do printf '<%s>' {{v}}; done",
    "head -c -1 <<< \\<{{v}}\\>",
]


def commands(command, values, shell="bash"):
    plan = load_plan({"command": command, "shell": shell, "sweep": {"v": values}})
    return [plan.job_spec(job, "run").command for job in plan.jobs]


def run(script, shell):
    done = subprocess.run([*SHELLS[shell], script], capture_output=True, stdin=subprocess.DEVNULL, timeout=60)
    assert not Path("ran").exists(), script
    return done.stdout.decode()


@pytest.mark.parametrize(
    ("shell", "command"), [("sh", c) for c in PORTABLE] + [("bash", c) for c in PORTABLE + BASH_ONLY]
)
def test_a_parameter_stays_plain_text(shell, command):
    script = "\n".join(commands(command, AWKWARD, shell))
    assert run(script, shell) == "".join(f"<{value}>" for value in AWKWARD)


pieces = st.sampled_from([*"'\"\\$`\n (){}*;#!", "$(touch ran)"]) | st.characters(
    min_codepoint=1, codec="utf-8"
)


@pytest.mark.slow
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(st.lists(pieces, max_size=12).map("".join), st.sampled_from(list(SHELLS)))
def test_any_text_survives_every_way_of_quoting(value, shell):
    (script,) = commands("\n".join(PORTABLE), [value], shell)
    assert run(script, shell) == f"<{value}>" * len(PORTABLE)


FRAGMENTS = [
    *["{{v}}"] * 6, *"'\"\\`$#(){}[]  \n;|", "\\\n", "a", "=",
    "$(echo ", '"$(echo ', ')"', "${e:-", "$((", "))", "$e", "$'", "echo ", "; echo ", "[[ ", " ]]", " -eq ",
    "case a in a) echo ", ";; esac", "; cat <<E\n", "; cat <<'E'\n", "\nE\n", "a[", "]=", "a=(", "<(echo ",
]  # fmt: skip


@pytest.mark.slow
def test_no_accepted_jumble_of_shell_syntax_runs_a_parameter():
    chance = random.Random(1)
    accepted = 0
    while accepted < 150:
        command = "echo " + "".join(chance.choices(FRAGMENTS, k=chance.randint(2, 10)))
        shell = chance.choice(list(SHELLS))
        try:
            (script,) = commands(command, [ONE_LINE], shell)
        except BadInput:
            continue
        if script != command:
            run(script, shell)
            accepted += 1


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo `echo {{v}}`", "backticks"),
        ('echo "`echo {{v}}`"', "backticks"),
        ("echo $(( {{v}} + 1 ))", "arithmetic"),
        ('echo "$(( $(echo {{v}}) ))"', "arithmetic"),
        ("echo $[{{v}}]", "arithmetic"),
        ("(( x = {{v}} ))", "arithmetic"),
        ("for ((i = 0; i < {{v}}; i++)); do :; done", "arithmetic"),
        ("if let x={{v}}; then :; fi", "arithmetic"),
        ("declare -i x={{v}}", "arithmetic"),
        ("a[ {{v}} ]=1", "index"),
        ("a=([{{v}}]=1)", "index"),
        ("a=1 b=2 c[{{v}}]=3", "index"),
        ("{{v.words}} a[{{v}}]=1", "index"),
        ("[[ {{v}} -eq 1 ]]", "-eq"),
        ('true && [[ a == a && ( 1 -lt "{{v}}" ) ]]', "-lt"),
        ("echo \\{{v}}", "backslash"),
        ('echo "\\{{v}}"', "backslash"),
        ("echo ${{v}}", "after a $"),
        ("echo ${x:-{{v}}}", "${...}"),
        ('echo "${x:-"{{v}}"}"', "${...}"),
        ("echo $'{{v}}'", "$'...'"),
        ("echo {1..{{v}}}", "seq"),
        ("cat <<{{v}}\na\n", "end marker"),
        ("cat <<E\n$a{{v}}\nE", "${name}"),
        ("cat <<E\n$(({{v}}))\nE", "arithmetic"),
        ("echo '{{v}}", "never closed"),
        ("echo $(a=(\\' {{v}} \\'))", "bash 5.2"),
        ("echo " + "$( " * 500 + "{{v}}", "nesting"),
    ],
    ids=lambda text: text[:30],
)
def test_a_place_where_no_value_is_safe_is_refused(command, cause):
    with pytest.raises(BadInput) as caught:
        load_plan({"command": command, "params": {"v": "1"}})
    assert cause in caught.value.problem
    assert "env:" in caught.value.remedy


@pytest.mark.parametrize(
    "command",
    [
        "eval echo {{v}}",
        "command eval 'echo {{v}}'",
        "trap 'echo {{v}}' EXIT",
        "bash -o pipefail -c 'echo {{v}}'",
        'xargs /bin/sh -ec "echo {{v}}"',
        ["sh", "-c", "eval echo {{v}}"],
        "read {{v}}",
        "printf -v {{v}} a",
        "[ -v {{v}} ]",
        "[[ -v {{v}} ]]",
        "declare {{v}}=1",
        "declare -a x={{v}}",
        "RANDOM={{v}}",
        "echo >&{{v}}",
        'echo "$(cat <<E\n{{v}}\nE\n)"',
    ],
    ids=str,
)
def test_what_the_shell_reads_twice_takes_only_plain_words(command):
    assert "word_1" in str(commands(command, ["word_1"]))
    with pytest.raises(BadInput, match="would not stay plain text"):
        commands(command, [ONE_LINE])


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("marker", ["EOF", "'EOF'", '"EOF"', "\\EOF", "-EOF"])
def test_a_here_document_holds_a_value_of_one_line(shell, marker):
    (script,) = commands(f"cat <<{marker}\n'{{{{v}}}}'\n{{{{v}}}}\nEOF", [ONE_LINE], shell)
    assert run(script, shell) == f"'{ONE_LINE}'\n{ONE_LINE}\n"


@pytest.mark.parametrize(("line", "value"), [("{{v}}", "EOF"), ("E{{v}}", "OF"), ("a {{v}}", "a\nEOF")])
def test_a_value_cannot_end_a_here_document(line, value):
    with pytest.raises(BadInput, match="here-document"):
        commands(f"cat <<'EOF'\n{line}\ntouch ran\nEOF", [value])


def test_a_list_is_filled_in_with_no_quoting():
    assert commands(["echo", "--x={{v}}", 5], [ONE_LINE]) == [("echo", f"--x={ONE_LINE}", "5")]


def test_a_shell_script_in_a_list_is_quoted_like_any_other():
    ((*_, script),) = commands(["sh", "-c", "printf %s {{v}}"], [ONE_LINE])
    assert run(script, "sh") == ONE_LINE


def test_a_parameter_that_is_the_whole_of_an_inner_script_is_run():
    (script,) = commands("sh -c {{v}}", ["echo one; echo two"])
    assert run(script, "bash") == "one\ntwo\n"


def test_other_braces_are_left_alone_and_doubled_ones_escape():
    others = "echo ${A} '{print $1}' '{{.Id}}' '{{print $1}}' {a,b} '{\"a\":{\"b\":1}}' 100% "
    assert commands(others + "'{{{{v}}}} {{{v}}}'", ["1"]) == [others + "'{{v}} {1}'"]


WORDS = {
    "": [],
    " \t\n": [],
    "-v": ["-v"],
    " -k  3\n--fast ": ["-k", "3", "--fast"],
    "--title 'two  words' \"it's\" '' a\\ b": ["--title", "two  words", "it's", "", "a b"],
    "; touch ran $(touch ran) `touch ran` >ran": [
        ";",
        "touch",
        "ran",
        "$(touch",
        "ran)",
        "`touch",
        "ran`",
        ">ran",
    ],
    "* ~ $HOME {a,b} # a=b done 2": ["*", "~", "$HOME", "{a,b}", "#", "a=b", "done", "2"],
}
SHOW = "show() { for word; do printf '<%s>' \"$word\"; done; echo; }\n"
PORTABLE_WORDS = [
    "show {{v.words}}",
    "show {{ v.words }}>out; cat out # {{v.words}}",
    'printf "%s\\n" "$(show {{v.words}})"',
    "for x in {{v.words}}; do printf '<%s>' \"$x\"; done; echo",
    'set -- {{v.words}}; show "$@"',
    "printf %.0s {{v.words}}; show \\\n  {{v.words}}",
]


@pytest.mark.parametrize(
    ("shell", "command"),
    [(shell, c) for shell in SHELLS for c in PORTABLE_WORDS] + [("bash", 'a=({{v.words}}); show "${a[@]}"')],
)
def test_words_are_none_one_or_several_and_each_stays_plain_text(shell, command):
    printed = run(SHOW + "\n".join(commands(command, list(WORDS), shell)), shell)
    assert printed.splitlines() == ["".join(f"<{word}>" for word in words) for words in WORDS.values()]


def test_words_in_a_list_are_that_many_arguments():
    expected = [("x", *words, value) for value, words in WORDS.items()]
    assert commands(["x", "{{v.words}}", "{{v}}"], list(WORDS)) == expected
    assert commands(["x", "{{v.stem.words}}"], ["in/a b.txt"]) == [("x", "a", "b")]
    ((*_, script),) = commands(["sh", "-c", "printf '<%s>' {{v.words}}"], ["a ;b"])
    assert run(script, "sh") == "<a><;b>"


def test_no_words_do_not_join_two_brackets_into_arithmetic():
    plan = load_plan(
        {"command": 'echo "$({{none.words}}(echo {{v}}))"', "params": {"v": ONE_LINE, "none": ""}}
    )
    assert run(plan.job_spec(plan.jobs[0], "run").command, "bash") == ONE_LINE + "\n"


@pytest.mark.parametrize("shell", SHELLS)
def test_words_may_start_a_command(shell):
    script = "\n".join(commands("{{v.words}} sh -c 'echo \"<$A>\"'", ["", "env A=1"], shell))
    assert run("unset A; " + script, shell) == "<>\n<1>\n"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ('echo "{{v.words}}"', "in quotes"),
        ("sh -c 'echo {{v.words}}'", "in quotes"),
        ("echo --x={{v.words}}", "only one word"),
        ("A={{v.words}} env", "only one word"),
        ("echo > {{v.words}}", "only one word"),
        ("case {{v.words}} in a) :;; esac", "only one word"),
        ("case a in {{v.words}}) :;; esac", "only one word"),
        ("[[ {{v.words}} ]]", "only one word"),
        ("cat <<E\n{{v.words}}\nE", "inside other text"),
        ("echo `echo {{v.words}}`", "backticks"),
        ("let {{v.words}}", "arithmetic"),
        ("sh -c {{v.words}}", "script of sh -c"),
        (["sh", "-c", "{{v.words}}"], "script of sh -c"),
        (["echo", "-x{{v.words}}"], "beside other text"),
    ],
    ids=str,
)
def test_words_are_refused_where_there_cannot_be_several(command, cause):
    with pytest.raises(BadInput) as caught:
        commands(command, ["a"])
    assert cause in caught.value.problem
    assert "write {{v}}" in caught.value.remedy


@pytest.mark.parametrize(
    "command",
    [
        "eval {{v.words}}",
        "export {{v.words}}",
        "[ {{v.words}} ]",
        "printf {{v.words}}",
        "read -p {{v.words}}",
        "{{none.words}} eval {{v}}",
        "command {{none.words}} eval {{v}}",
        "bash {{none.words}} -c 'echo {{v}}'",
        ["bash", "{{none.words}}", "-c", "eval {{v}}"],
    ],
    ids=str,
)
def test_words_open_no_way_for_a_value_to_be_read_as_code(command):
    def fill(value):
        plan = load_plan({"command": command, "params": {"v": value, "none": ""}})
        return plan.job_spec(plan.jobs[0], "run").command

    assert "word_1" in str(fill("word_1"))
    with pytest.raises(BadInput, match="would not stay plain text"):
        fill("-v 'a[$(touch ran)]'")


@pytest.mark.parametrize(
    ("command", "value", "cause"),
    [
        ("echo {{v.words}}", "5'UTR", "a quote is not closed"),
        (["{{v.words}}"], "", "has no words"),
        pytest.param(["x", "{{v.words}}"], "a" * 131_001, "over the limit", id="endless"),
    ],
)
def test_a_value_that_gives_no_usable_words_is_refused_with_its_job(command, value, cause):
    with pytest.raises(BadInput, match=f"{cause}.*in the job"):
        commands(command, [value])
