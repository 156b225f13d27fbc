"""Keeping a run's cost within its budget."""

from outhaul.core import attempts
from outhaul.core.events import Say
from outhaul.core.machine_states import SERVING
from outhaul.core.model import OCCUPYING
from outhaul.core.state import State
from outhaul.values import Offer

WIND_DOWN_SECONDS = 180.0
WIND_DOWN_SHARE = 0.3


def _spending(state: State) -> tuple[float, float]:
    """What has been spent, and what each further second costs."""
    machines = state.machines.values()
    spent = sum(machine.cost_at(state.now) for machine in machines)
    return spent, sum(machine.nodes * machine.offer.price for machine in machines) / 3600


def affordable(state: State, offer: Offer) -> int:
    """How many more machines could be started, do some work and be wound down. A run may always have one."""
    if state.run.budget is None or not offer.price:
        return offer.most
    spent, rate = _spending(state)
    bearable_rate = (state.run.budget - spent) / (2 * WIND_DOWN_SECONDS)
    more = int(min((bearable_rate - rate) * 3600 / offer.price, offer.most))
    serving = any(m.state in SERVING and not m.frozen for m in state.machines.values())
    return max(more, 0 if serving else 1)


def enforce(state: State) -> None:
    """Start no job that might not end in time, and stop the running ones while winding down is affordable."""
    budget = state.run.budget
    if budget is None or not (state.counts["waiting"] or state.attempts):
        return
    spent, rate = _spending(state)
    # With nothing running, there must be enough left for one machine to be worth starting.
    least_rate = min(supply.offer.price for supply in state.supplies.values()) / 3600
    left = budget - spent - min(max(rate, least_rate) * WIND_DOWN_SECONDS, budget * WIND_DOWN_SHARE)
    if not state.over_budget and left <= rate * state.longest:
        state.over_budget = True
        state.run.note = f"its budget of {budget:g} is nearly spent"
        text = f"Starting no more jobs: {spent:.2f} of the budget of {budget:g} is spent."
        state.decisions.append(Say(text, "budget.reached"))
        for machine in state.machines.values():
            attempts.withdraw_queue(state, machine)
    if left <= 0:
        for attempt in state.attempts.values():
            at_rest = attempt.state == "frozen" and attempts.is_meant_frozen(attempt)
            if attempt.state in OCCUPYING and not (at_rest or attempt.evicted):
                attempt.evicted = True
                state.changes.attempts.add(attempt)
                attempts.send_signal(state, attempt)
