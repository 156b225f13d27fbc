"""Plain values that several parts hand to each other."""

from typing import Literal, NamedTuple

STDOUT = "stdout.log"
STDERR = "stderr.log"
MANIFEST = "outhaul.json"

Outcome = Literal[
    "succeeded",  # exit 0, and every required output is there
    "failed",  # another exit code, a signal, a missing output, or the command could not start
    "memory",  # killed for its memory, by the runner or by the kernel
    "time",  # killed at its time limit
    "cancelled",  # killed because it was cancelled
    "checkpointed",  # paused, and its files are a whole checkpoint
    "interrupted",  # paused, but it left no whole checkpoint
    "lost",  # ended through no fault of its own: a reboot, a preemption, a dead runner
    "withdrawn",  # never started, and never will
]

Verb = Literal[
    "withdraw",  # if it has not started, it never will; otherwise nothing happens
    "cancel",  # withdraw it, or kill it
    "pause",  # withdraw it, or have it checkpoint, or freeze it if it has no `checkpoint`
    "thaw",  # let a frozen attempt go on; also revokes a freeze that has not happened yet
]


class Shape(NamedTuple):
    """What one machine has, or what one job asks for. A job that sets no memory asks for 0 bytes."""

    cores: int
    memory: int
    gpus: int = 0

    def holds(self, other: "Shape") -> bool:
        return self.cores >= other.cores and self.memory >= other.memory and self.gpus >= other.gpus


class Offer(NamedTuple):
    """One kind of machine that a target can supply. Each static host is an offer of one."""

    name: str
    shape: Shape
    most: int = 1
    least: int = 0
    idle: float | None = None
    """Seconds that an idle machine waits for jobs that are not ready yet. None: as long as there are any."""
    price: float = 0.0
    """For one hour of one node."""
    static: bool = False
    """It exists without us, so one that is held cannot be replaced."""
    fallback: bool = False
    """Used only while the other offers have no capacity."""
    nodes: int = 0
    """If not 0, the site places jobs itself, on up to this many nodes of `shape`, and takes any number."""


class Output(NamedTuple):
    """A file, folder or glob in the job's folder. A name that exists is taken literally."""

    path: str
    optional: bool = False


class Checkpoint(NamedTuple):
    """How a job saves its state."""

    paths: tuple[str, ...]
    signal: str = "TERM"
    grace: float = 60.0
    every: float | None = None
    exit_code: int = 85


class File(NamedTuple):
    """A file that an attempt left, as its machine saw it. An empty folder has no `sha256`."""

    path: str
    size: int
    sha256: str
    executable: bool = False
    private: bool = False
    """Only its owner may read it."""
    age: int = 0
    """As `Source.age`, among the files of one output folder or of one checkpoint."""


class Source(NamedTuple):
    """A file to put in a job's folder. An empty folder has no `key`."""

    name: str
    """Its relative path in the job's folder."""
    url: str
    """An absolute path or an fsspec URL, taken literally."""
    key: str
    """64 hex digits that name its content: its SHA-256, or a hash of its URL and version."""
    size: int
    executable: bool = False
    version: str = ""
    """The store's checksum or version, where `key` is not the content's SHA-256."""
    age: int = 0
    """How many distinct times of modification, among the files of its folder, are later than its own."""


class FrozenPlugin(NamedTuple):
    """A plugin as it was when the run started."""

    name: str
    digest: str
    """A SHA-256 of its content and its `setup`."""
    archive: str
    """The path of a plain tar of it, whose members all stay inside its folder."""
    setup: str | None


class FileRef(NamedTuple):
    """Names a file on a site. `snapshot` is 0 for what the attempt left at its end."""

    attempt: int
    snapshot: int
    file: File
