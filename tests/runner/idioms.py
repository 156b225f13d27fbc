"""Scripts made of the shell idioms that people use, and what plain bash makes of them."""

import os
import random
import subprocess
from pathlib import Path

# `@` becomes a name of its own for each use. Helpers sleep for $LINGER seconds, and write no output.
IDIOMS = [
    "seq 200000 | tee >(sort -r > @.sorted) > @.all",
    "seq 5000 | tee >(wc -l > @.count) >(sleep 0.3; gzip -n > @.gz) > /dev/null",
    "echo late > >(sleep 0.2; cat > @)",
    "echo quick > >(cat > @)",
    "seq 900 > >(tee >(sleep 0.2; tac > @.inner) | md5sum > @.outer)",
    "seq 50 > >(cat > @; exec <&-; sleep 0.3; echo closed >> @)",
    "seq 50 > >(python3 -c 'import os, time; n = len(os.read(0, 999)); os.close(0); time.sleep(0.3);"
    ' open("@", "w").write(str(n))\')',
    "{ echo out; echo err >&2; } > >(sleep 0.1; cat > @.out) 2> >(sleep 0.2; tr a-z A-Z > @.err)",
    "exec 3> >(sleep 0.2; nl > @); echo one >&3; echo two >&3; exec 3>&-",
    "exec 4> >(sort -n > @); seq 30 -1 1 >&4",
    "seq 20 > >(xargs -n 5 sh -c 'sleep 0.05; echo $* >> @' _)",
    "(seq 3000 | tee >(sleep 0.2; tail -1 > @) > /dev/null) & wait $!",
    "bash -c 'seq 300000 | tee >(sort > @) > /dev/null' & wait $!",
    "bash -c 'echo nested > >(sleep 0.2; rev > @)'",
    "paste <(seq 5) <(seq 6 10) > @",
    "while read -r n; do echo $((n * n)); done < <(seq 9) > @",
    "seq 1000 | grep 7 | sort -r | uniq > @",
    "cat > @ <<END\nsum $((1 + 2))\nEND",
    "python3 - > @ <<'END'\nprint('$no' * 3)\nEND",
    "tr a-z A-Z <<< word > @",
    "(cd / && pwd) > @",
    "(echo a; (echo b; echo c) | tac) | tee @",
    'pids=; for n in 1 2 3; do (sleep 0.0$n; echo $n > @.$n) & pids+=" $!"; done; wait $pids',
    "mkfifo @.pipe; gzip -n < @.pipe > @.gz & seq 20000 > @.pipe; rm @.pipe",
    "sleep $LINGER &",
    "(sleep $LINGER; true) > /dev/null 2>&1 &",
    "sleep $LINGER | sleep $LINGER &",
    "nohup sleep $LINGER > /dev/null 2>&1 &",
    "while read -r _; do sleep $LINGER; done < /etc/passwd &",
    "setsid sleep $LINGER &",
    "python3 -c 'import subprocess, sys; subprocess.Popen(sys.argv[1:])' sleep $LINGER",
    "echo one; echo two > /dev/stdout; echo three",
    "echo one >&2; echo two > /dev/stderr; echo three >&2",
    "echo copied | tee /dev/stderr /dev/stdout > @",
    "echo added >> /dev/stdout; seq 3 > @; cp @ /dev/stdout",
    "seq 40000",
    'file=$(mktemp); seq 7 > "$file"; mv "$file" @',
    'echo @ > "${TMPDIR:-/tmp}/same"; sleep 0.1; cat "${TMPDIR:-/tmp}/same" > @',
]
OPENINGS = [
    "",
    "",
    "exec > >(tee whole.log)",
    "exec > >(sleep 0.2; tee whole.log) 2>&1",
    "exec 2> >(sed 's/^/error: /' >&2)",
    "trap 'echo bye > >(sleep 0.1; cat > last)' EXIT",
]


def scripts(seed, count):
    """Between them, they use every idiom."""
    dice = random.Random(seed)
    order = dice.sample(IDIOMS, len(IDIOMS))
    for number in range(count):
        chosen = [*order[number::count], dice.choice(IDIOMS)]
        lines = [idiom.replace("@", f"f{number}-{place}") for place, idiom in enumerate(chosen)]
        yield "\n".join([OPENINGS[number % len(OPENINGS)], ": > begun", *lines])


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.name != "outhaul.json"}


def under_bash(script, folder):
    """The files and logs, once every process that the script started has ended."""
    (folder / "job").mkdir(parents=True)
    ended, held = os.pipe()
    environment = {**os.environ, "LINGER": "0", "TMPDIR": str(folder)}
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    with open(ended, "rb") as all_ended:
        done = subprocess.run(
            command, cwd=folder / "job", env=environment, pass_fds=[held], check=True, capture_output=True,
            stdin=subprocess.DEVNULL,
        )  # fmt: skip
        os.close(held)
        all_ended.read()
    return {**files_in(folder / "job"), "stdout.log": done.stdout, "stderr.log": done.stderr}
