"""Keeping a deployed run's results and ledger out of what Prefect deletes after a flow run."""

import os
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from uuid import UUID

from prefect import get_client
from prefect.exceptions import ObjectNotFound
from prefect.runtime import deployment

from outhaul.errors import BadInput
from outhaul.home import Home
from outhaul.prefect_internals import TEMPORARY_FOLDERS
from outhaul.storage.locations import local_path


async def refuse_temporary(home: Home, results: str) -> None:
    """Raises `BadInput`, and only inside a deployment's flow run."""
    if deployment.id is None:
        return
    cloned, disposable = await _read_setting(UUID(deployment.id))
    places = {
        "results": (local_path(results), "an absolute path on a lasting disk, or to a URL"),
        "OUTHAUL_HOME": (str(home.path), "an absolute path on a lasting disk"),
    }
    for name, (place, better) in places.items():
        if place and (why := _why_temporary(Path(place).resolve(), cloned, disposable)):
            raise BadInput(f"this is {why}", place=f"{name} {place}", remedy=f"Set `{name}` to {better}.")


async def _read_setting(deployment_id: UUID) -> tuple[bool, bool]:
    """Whether the working folder is a clone that Prefect made, and whether the whole machine is Prefect's."""
    try:
        async with get_client() as client:
            found = await client.read_deployment(deployment_id)
            pool = await client.read_work_pool(found.work_pool_name) if found.work_pool_name else None
    except ObjectNotFound:
        return False, False
    cloned = any(name.endswith(".git_clone") for step in found.pull_steps or () for name in step)
    return cloned, pool is not None and pool.type != "process"


def _why_temporary(path: Path, cloned: bool, disposable: bool) -> str | None:
    temporary = Path(tempfile.gettempdir()).resolve()
    if path != temporary and path.is_relative_to(temporary):
        top = path.relative_to(temporary).parts[0]
        if any(fnmatch(top, pattern) for pattern in TEMPORARY_FOLDERS):
            return "in the worker's temporary folder, which is deleted when the flow run ends"
    here = Path.cwd().resolve()
    clone = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), None)
    if cloned and clone and path.is_relative_to(clone):
        return "in the worker's git clone, which Prefect deletes whenever a pull fails"
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    if disposable and existing.stat().st_dev == os.stat("/").st_dev:
        return "on the container's own disk, not on a mounted volume, so it goes when the flow run ends"
    return None
