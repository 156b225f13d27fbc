"""Cutting a machine to the jobs that wait for it, on a target that sells any size."""

import math
from collections import Counter
from collections.abc import Sequence

from outhaul.core.model import Demand, Machine, Span
from outhaul.core.state import State
from outhaul.records import Shape
from outhaul.values import Offer

FEWEST_CORES = 8
"""Jobs that together need no more than this share one machine."""
WORTH_REPLACING = 600.0
"""A small machine gives way to a larger one only for work that would take this many seconds more."""


def cut(offer: Offer, pending: Counter[Demand], places: int) -> Offer:
    """The next machine to ask for, if `places` more may be had. It is the offer's own if nothing fits."""
    sizing = offer.sizing
    fitting = sorted((demand for demand in pending if demand.fits(offer)), key=_rank, reverse=True)
    if sizing is None or not fitting:
        return offer
    # Cores that come with GPUs are scarce, so jobs that need none do not add to them.
    fitting = [demand for demand in fitting if bool(demand.shape.gpus) == bool(fitting[0].shape.gpus)]
    total = sum(demand.shape.cores * pending[demand] for demand in fitting)
    share = math.ceil(total / places)
    if not fitting[0].shape.gpus:
        share = max(share, FEWEST_CORES)
    node = next(node for node in sizing.nodes if node.holds(fitting[0].shape))
    most = node._replace(cores=min(max(share, fitting[0].shape.cores, sizing.least.cores), node.cores))
    taken = _pack(most, fitting, pending)
    cores, memory, gpus = (sum(d.shape[part] * count for d, count in taken.items()) for part in range(3))
    if memory:
        # A job that names no memory gets its cores' share of the node's.
        unnamed = sum(d.shape.cores * count for d, count in taken.items() if not d.shape.memory)
        memory = min(memory + unnamed * node.memory // node.cores, most.memory)
    spans = [demand.span or Span() for demand in taken]
    rounds = math.ceil(total / (cores * places))
    in_turn = min(max(span.limit for span in spans) * (rounds + 0.5), sizing.usual)
    walltime = max(in_turn, *(span.walltime(sizing) for span in spans))
    return offer._replace(
        shape=Shape(*map(max, (cores, memory, gpus), sizing.least)),
        walltime=min(60.0 * math.ceil(walltime / 60), sizing.longest),
    )


def _rank(demand: Demand) -> tuple[object, ...]:
    return demand.shape.gpus, demand.shape.cores, demand.shape.memory, demand.span or ()


def _pack(room: Shape, demands: Sequence[Demand], pending: Counter[Demand]) -> Counter[Demand]:
    taken: Counter[Demand] = Counter()
    for demand in demands:
        if count := min(pending[demand], how_many(room, demand.shape)):
            taken[demand] = count
            room = less(room, demand.shape, count)
    return taken


def how_many(room: Shape, shape: Shape) -> int:
    return min(have // ask for have, ask in zip(room, shape, strict=True) if ask)


def less(room: Shape, shape: Shape, count: int) -> Shape:
    return Shape(*(have - ask * count for have, ask in zip(room, shape, strict=True)))


def outgrown(state: State, pool: Sequence[Machine], pending: Counter[Demand]) -> Machine | None:
    """The machine of a full pool whose place would be better used by a much larger one."""
    if not pool or any(machine.state != "ready" for machine in pool):
        return None
    smallest = min(pool, key=lambda machine: machine.offer.shape.cores)
    alike = Counter({demand: count for demand, count in pending.items() if smallest.accepts(demand)})
    if smallest.frozen or not alike:
        return None
    larger = cut(state.supplies[smallest.offer.key].offer, alike, 1)
    starts = [attempt.started for attempt in smallest.attempts.values() if attempt.state == "running"]
    each = smallest.usual_seconds or max((state.now - (start or state.now) for start in starts), default=0.0)
    work = each * sum(demand.shape.cores * count for demand, count in alike.items())
    is_long = work > WORTH_REPLACING * sum(machine.offer.shape.cores for machine in pool)
    return smallest if is_long and larger.shape.cores >= 4 * smallest.offer.shape.cores else None
