"""Sizing a pool that was made for the run.

The pool always autoscales, and removes a node only once its tasks have ended. A controller knows the queue
sooner and better than Batch's samples do, so the formula obeys it, but only for the length of a lease.
When that runs out, the formula follows the tasks that remain, down to no nodes.
"""

import asyncio
import math
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from azure.batch.aio import BatchClient
from azure.batch.models import BatchPoolEnableAutoScaleOptions

from outhaul import clock
from outhaul.backends.azure_batch.calls import CallFailed, once
from outhaul.spec.targets import AzureBatchTarget

LEASE = 600.0
_STALL = 30
"""With no controller, a pool that has run nothing for this many minutes empties though tasks wait."""
INTERVAL = timedelta(minutes=5)
_BUSY = ("PoolBeingResized", "PoolBeingCreated", "OperationInvalidForCurrentState", "OperationNotValidOnPool")


class PoolNeed(NamedTuple):
    nodes: int
    tasks_per_node: int = 1


def need_of(tasks: Mapping[int, int], slots: int, occupied: int) -> PoolNeed:
    """`tasks` counts the tasks by their slots. `occupied` nodes are in use or broken, so they stay."""
    nodes = math.ceil(sum(count / (slots // each) for each, count in tasks.items()) - 1e-9)
    return PoolNeed(max(nodes, occupied), slots // max(tasks, default=slots))


def formula(target: AzureBatchTarget, need: PoolNeed, until: float) -> str:
    dedicated = target.dedicated_machines if target.spot else target.max_machines
    share = need.tasks_per_node

    def before(moment: float) -> str:
        return f'time() < time("{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}")'

    return "\n".join(
        [
            "sampled = $PendingTasks.GetSamplePercent(TimeInterval_Minute * 5);",
            "tasks = sampled > 0 ? max(0, $PendingTasks.GetSample(1)) : 0;",
            f"ran = sampled > 0 ? max(0, $RunningTasks.GetSample(TimeInterval_Minute * {_STALL}, 1)) : 0;",
            f"hopeful = ran > 0 || {before(until + 60 * _STALL)};",
            f"unattended = tasks > 0 && hopeful ? (tasks + {share - 1}) / {share} : 0;",
            f"leased = {before(until)};",
            f"nodes = min({target.max_machines}, leased ? {need.nodes} : unattended);",
            f"$TargetDedicatedNodes = min(nodes, {dedicated});",
            f"$TargetLowPriorityNodes = max(0, nodes - {dedicated});",
            "$NodeDeallocationOption = taskcompletion;",
        ]
    )


class Scaler:
    def __init__(self, client: BatchClient, pool: str, target: AzureBatchTarget) -> None:
        self.behind = False
        """Whether Batch has yet to be told something."""
        self._client = client
        self._pool = pool
        self._target = target
        self._asked: PoolNeed | None = None
        self._renew_at = self._retry_at = self._needed_at = 0.0

    async def follow(self, need: PoolNeed) -> bool:
        """Grow at once, and shrink after `idle`. Says whether it asked for anything. Raises `CallFailed`."""
        now = time.monotonic()
        target = self._target
        need = need._replace(nodes=min(max(need.nodes, target.min_machines), target.max_machines))
        if self._asked and need.nodes < self._asked.nodes and now - self._needed_at < target.idle:
            need = self._asked
        else:
            self._needed_at = now
        changed = need != self._asked if self._asked else need.nodes > 0
        self.behind = changed or (need.nodes > 0 and time.time() >= self._renew_at)
        return self.behind and now >= self._retry_at and await self._ask(need, LEASE)

    async def insist(self, need: PoolNeed, patience: float, *, leased: bool) -> bool:
        """Ask until Batch agrees, and say whether it did in time."""
        deadline = clock.awake() + patience
        need = need._replace(nodes=min(need.nodes, self._target.max_machines))
        while not await self._ask(need, LEASE if leased else -LEASE):
            pause = self._retry_at - time.monotonic()
            if clock.awake() + pause > deadline:
                return False
            await asyncio.sleep(pause)
        return True

    async def _ask(self, need: PoolNeed, lease: float) -> bool:
        """Batch refuses while the pool resizes, and for 30 seconds after it last agreed."""
        options = BatchPoolEnableAutoScaleOptions(
            auto_scale_formula=formula(self._target, need, time.time() + lease),
            auto_scale_evaluation_interval=INTERVAL,
        )
        try:
            await once("resize the pool", self._client.enable_pool_auto_scale(self._pool, options))
        except CallFailed as error:
            self._retry_at = time.monotonic() + max(3 * self._target.poll, error.retry_after)
            if error.passing or error.code in _BUSY:
                return False
            if error.code not in ("PoolNotFound", "PoolBeingDeleted"):
                raise
        # The lease runs on Batch's clock, which goes on while this computer is suspended.
        self._asked, self._renew_at = need, time.time() + lease / 2
        return True
