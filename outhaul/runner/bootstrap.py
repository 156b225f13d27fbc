"""The first program on a channel: it asks for the runner unless an intact copy is here, and then runs it.

It arrives on standard input, so it imports nothing of the runner's.
"""

from __future__ import annotations

import hashlib
import importlib
import marshal
import os
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

PACKAGE = "outhaul"


def say(word: str) -> None:
    # The newline ends anything that a login script has printed.
    os.write(1, f"\nouthaul-runner {word}\n".encode())


def read(path: str) -> bytes:
    try:
        os.utime(path)
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def write(path: str, content: bytes) -> None:
    draft = f"{path}.{os.urandom(4).hex()}"
    try:
        with open(draft, "wb") as file:
            file.write(content)
        os.replace(draft, path)
    finally:
        with suppress(OSError):
            os.unlink(draft)


def install(root: str, digest: str, size: int) -> str:
    path = f"{root}/runner-{digest[:16]}.pyz"
    if hashlib.sha256(read(path)).hexdigest() != digest:
        say("missing")
        archive = sys.stdin.buffer.read(size)
        if hashlib.sha256(archive).hexdigest() != digest:
            sys.exit("the runner was damaged on its way to the machine")
        try:
            os.makedirs(root, 0o700, exist_ok=True)
            write(path, archive)
        except OSError as error:
            sys.exit(f"cannot write to {root}: {error.strerror}")
    return path


def compiled(path: str) -> dict[str, CodeType]:
    """The archive's modules. Python would compile them on every start, which more than doubles its cost."""
    cache = f"{path}.{sys.implementation.name}-{sys.hexversion:x}"
    stored = read(cache)
    if hashlib.sha256(stored[32:]).digest() == stored[:32]:
        return dict(marshal.loads(stored[32:]))
    import zipfile

    with zipfile.ZipFile(path) as archive:
        modules = {
            name[: -len(".py")].replace("/__init__", "").replace("/", "."): compile(
                archive.read(name), f"{path}/{name}", "exec", dont_inherit=True
            )
            for name in archive.namelist()
            if name.startswith(PACKAGE)
        }
    content = marshal.dumps(modules)
    with suppress(OSError):
        write(cache, hashlib.sha256(content).digest() + content)
    return modules


class Importer:
    def __init__(self, modules: dict[str, CodeType]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        is_package = any(other.startswith(f"{name}.") for other in self._modules)
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(self._modules[module.__name__], vars(module))


def main(digest: str, size: str, mode: str, root: str, machine: str) -> None:
    path = install(os.path.abspath(os.path.expanduser(root)), digest, int(size))
    sys.meta_path.insert(0, Importer(compiled(path)))
    say("ready")
    importlib.import_module(f"{PACKAGE}.runner.__main__").main([mode, root, machine])


if __name__ == "__main__":
    main(*sys.argv[1:])
