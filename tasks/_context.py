"""How a task finds its run's controller."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from prefect.cache_policies import NO_CACHE

from outhaul.engine.controller import Controller
from outhaul.errors import OuthaulError

current_controller: ContextVar[Controller] = ContextVar("outhaul_controller")

# Stated outright, so that no default of the user's can cache or repeat a task that acts on a machine.
UNCACHED: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False, "retries": 0}


def controller() -> Controller:
    found = current_controller.get(None)
    if found is None or found.mailbox.loop is not asyncio.get_running_loop():
        raise OuthaulError("Outhaul's tasks must be awaited inside `async with outhaul.flows.control(...)`.")
    return found


def _named(task: str, subject: Callable[[Controller, dict[str, Any]], str]) -> Callable[..., str]:
    def name(parameters: dict[str, Any]) -> str:
        try:
            return f"{task} {subject(current_controller.get(), parameters)}"
        except (LookupError, OuthaulError, AttributeError, ValueError):
            # The task itself says what is wrong with the call.
            return task

    return name


def named_after_plugin(task: str) -> Callable[..., str]:
    return _named(
        task, lambda run, given: f"{run.handle.plugins[given['plugin']].name} on {given['machine']}"
    )


def named_after_lane(task: str, parameter: str) -> Callable[..., str]:
    return _named(task, lambda run, given: run.lane(given[parameter]).label)
