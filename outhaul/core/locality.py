"""Which machine a job prefers: the one that made most of the bytes that it needs, and still has them."""

from outhaul.core.model import Job, Machine
from outhaul.core.state import Gate, State

WORTH_BYTES = 256 << 10
"""A job has a preference only if that saves sending this much."""


def note_result(state: State, job: Job, machine: Machine, size: int) -> None:
    for gate in state.gates_of.get(job.index, ()):
        made = gate.bytes_on[machine] = gate.bytes_on.get(machine, 0) + size
        if gate.main_holder is None or made > gate.bytes_on[gate.main_holder]:
            gate.main_holder = machine


def _main_holder(gate: Gate) -> Machine | None:
    while gate.main_holder is not None and gate.main_holder.state != "ready":
        del gate.bytes_on[gate.main_holder]
        gate.main_holder = max(gate.bytes_on, key=gate.bytes_on.__getitem__, default=None)
    return gate.main_holder


def preferred(state: State, job: Job) -> Machine | None:
    """A machine is sent a file only once, so a gate's bytes are divided among the jobs behind it."""
    gates = [state.gates[group] for group in job.groups]
    best, most = None, WORTH_BYTES - 1
    for machine in filter(None, map(_main_holder, gates)):
        saved = sum(gate.bytes_on.get(machine, 0) // len(gate.waiters) for gate in gates)
        if saved > most and not machine.offer.schedules_itself and machine.accepts(job.demand):
            best, most = machine, saved
    return best
