"""Jobs that may use several targets: a later one gets only those for which the earlier ones have no room."""

from outhaul.core import sizing, supply
from outhaul.core.model import Demand, Machine
from outhaul.core.state import State
from outhaul.values import Offer


def is_choice(demand: Demand, offer: Offer, rank: int) -> bool:
    """Whether the offer's target has this place, from 0, among the demand's."""
    return rank < len(demand.targets) and demand.targets[rank] == offer.target


def takes_any_number(demand: Demand, offer: Offer) -> bool:
    """A machine that schedules for itself would otherwise leave no job for the other targets."""
    return offer.schedules_itself and len(demand.targets) == 1


def reserved(state: State, demand: Demand, machine: Machine) -> int:
    """How many of these jobs the machine leaves for earlier targets' machines that are about to be ready.

    It leaves none for a machine that has yet to be paid for, or that waits in a cluster's queue.
    """
    earlier, count = demand.targets[: demand.targets.index(machine.offer.target)], 0
    for source in state.supplies.values() if earlier else ():
        offer = source.offer
        if offer.target not in earlier or source.failures or state.is_halted(offer):
            continue
        coming = [m.offer for m in source.machines.values() if m.state == "starting" and not m.wait]
        if offer.static and supply.room(state, source) > 0:
            coming.append(offer)
        if demand.plugins.isdisjoint(source.broken):
            count += sum(o.nodes * sizing.how_many(o.shape, demand.shape) for o in coming if demand.fits(o))
    return count
