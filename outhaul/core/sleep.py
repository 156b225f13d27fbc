"""What a sleep of the controller means for its machines.

A machine may have stopped itself meanwhile, so the sleep is left out of its cost until it has answered:
a cost that was never incurred must not stop jobs for the budget. If it is gone, nobody is blamed.
"""

from outhaul.core import events
from outhaul.core.machine_states import ATTENDED
from outhaul.core.model import Absence, Machine
from outhaul.core.state import State


def on_waking(state: State, seconds: float) -> None:
    for machine in state.machines.values():
        if machine.state in ATTENDED and not machine.offer.static:
            machine.absence = machine.absence or Absence(state.now - seconds, machine.nodes, machine.nodes)
            machine.absence.seconds += seconds
            _charge(state, machine, -machine.nodes * seconds)


def on_rejoined(state: State, event: events.MachineRejoined) -> None:
    end_absence(state, state.machines[event.machine], event.nodes)


def end_absence(state: State, machine: Machine, nodes: int) -> None:
    """Charge for the sleep: all of it for `nodes`, and for the others until they stopped themselves."""
    absence, machine.absence = machine.absence, None
    if absence:
        until_stopped = absence.busy + (machine.offer.stops_after or 0)
        nodes = min(nodes, absence.fewest)
        stopped = absence.nodes - nodes
        _charge(state, machine, nodes * absence.seconds + stopped * min(until_stopped, absence.seconds))


def _charge(state: State, machine: Machine, node_seconds: float) -> None:
    if machine.offer.stops_after is not None:
        machine.cost = machine.cost_at(state.now) + node_seconds * machine.offer.price / 3600
        machine.billed_at = state.now
        state.changes.machines.add(machine)
