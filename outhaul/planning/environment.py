"""The environment that local jobs inherit: that of the command that started their run."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from outhaul.home import Home, write_private


def _path(home: Home, run: str) -> Path:
    return home.folder("runs", run) / "environment.json"


def save_environment(home: Home, run: str, secrets: Mapping[str, str]) -> None:
    """Keep it for later controllers, without the jobs' secrets under any name."""
    hidden = {value for value in secrets.values() if len(value) > 7}
    kept = {
        name: value
        for name, value in os.environ.items()
        if name not in secrets and not any(secret in value for secret in hidden)
    }
    write_private(_path(home, run), json.dumps(kept))


def load_environment(home: Home, run: str) -> dict[str, str]:
    try:
        return dict(json.loads(_path(home, run).read_text()))
    except FileNotFoundError:
        return dict(os.environ)


def forget_environment(home: Home, run: str) -> None:
    _path(home, run).unlink(missing_ok=True)
