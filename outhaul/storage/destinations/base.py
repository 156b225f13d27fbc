"""What delivery needs from the place where results live."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from outhaul.storage.errors import DestinationError, cause
from outhaul.storage.locations import locate, redact
from outhaul.storage.remote import Entry
from outhaul.values import MANIFEST

T = TypeVar("T")
R = TypeVar("R")


class Writer(Protocol):
    """A file being written."""

    def write(self, data: bytes) -> None: ...

    def finish(self) -> None: ...

    def abandon(self) -> None:
        """Free what the writer holds. It does nothing after `finish`."""


class Destination(ABC):
    """A tree of files. Paths are literal and relative to its root. Every method blocks.

    Whatever makes a file also makes the folders that lead to it.
    """

    url: str
    identity: str
    """The same for every way of writing the URL."""
    former_identity = ""
    """What the first release had as `identity`, where that differs. Other places may share it."""
    local: bool

    def show(self, path: str) -> str:
        return redact(locate(self.url, path))

    def failure(self, verb: str, path: str, error: BaseException) -> DestinationError:
        return DestinationError(f"cannot {verb} {self.show(path)}: {cause(error)}")

    def each(self, call: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Map `call` over `items`, several at once where that is faster."""
        return [call(item) for item in items]

    def each_removing(self, call: Callable[[T], object], items: Sequence[T]) -> None:
        """Like `each`, for calls that remove or overwrite files."""
        self.each(call, items)

    def name_for(self, path: str) -> str:
        """The name under which a result's file is kept."""
        return path

    @abstractmethod
    def probe(self) -> None:
        """Raise unless files can be written here. Nothing is left behind."""

    @abstractmethod
    def exists(self, path: str) -> bool: ...

    @abstractmethod
    def entries(self, folder: str) -> dict[str, Entry]:
        """Everything under a folder, following no link. A link or a file in its place is listed as ""."""

    @abstractmethod
    def get(self, path: str) -> bytes:
        """A small file. Raises `FileNotFoundError`."""

    @abstractmethod
    def chunks(self, path: str, offset: int = 0) -> Iterator[bytes]:
        """A file of any size. Raises `FileNotFoundError`."""

    @abstractmethod
    def put(self, path: str, data: bytes, mode: int = 0o666) -> None: ...

    @abstractmethod
    def writer(self, path: str, size: int, mode: int = 0o666) -> Writer: ...

    @abstractmethod
    def make_folder(self, path: str) -> None:
        """Make a folder that is there even while it is empty."""

    @abstractmethod
    def move(self, source: str, target: str) -> None:
        """Move a file, replacing any file that is there in one step."""

    @abstractmethod
    def copy(self, source: str, target: str) -> None:
        """Copy a file without its bytes passing through this process, where that can be done."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Remove a file, if it is there."""

    @abstractmethod
    def prune(self, folders: Iterable[str]) -> None:
        """Remove those of these folders that are empty, or hold only others of them that are."""

    @abstractmethod
    def clear(self, folder: str) -> None:
        """Remove a staging folder with all that it holds."""

    def result_folders(self, top: str) -> list[str]:
        """The folders at or under `top` that have a manifest."""
        paths = (f"{top}/{name}".rpartition("/") for name in self.entries(top))
        return sorted(folder for folder, _, name in paths if name == MANIFEST)

    def begin(self, folder: str) -> None:  # noqa: B027
        """Prepare a new staging folder."""

    def rename_folder(self, source: str, target: str) -> bool:
        """Move a whole folder in one step, if this place can and nothing is in the way."""
        return False

    def sync(self, paths: Iterable[str]) -> None:  # noqa: B027
        """Make the changes to these files and folders survive a power cut."""
