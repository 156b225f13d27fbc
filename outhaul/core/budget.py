"""Keeping a run's cost within its budget, or each target's within its own."""

from typing import NamedTuple

from outhaul.core import attempts
from outhaul.core.events import Say
from outhaul.core.machine_states import SERVING
from outhaul.core.model import OCCUPYING, Machine
from outhaul.core.state import State
from outhaul.values import Offer

WIND_DOWN_SECONDS = 180.0
WIND_DOWN_SHARE = 0.3


class _Budget(NamedTuple):
    amount: float
    targets: list[int]
    where: str = ""

    def machines(self, state: State) -> list[Machine]:
        return [machine for machine in state.machines.values() if machine.offer.target in self.targets]

    def spending(self, state: State) -> tuple[float, float]:
        """What has been spent, and what each further second costs."""
        machines = self.machines(state)
        spent = sum(machine.cost_at(state.now) for machine in machines)
        return spent, sum(machine.nodes * machine.offer.price for machine in machines) / 3600


def _budgets(state: State) -> list[_Budget]:
    """The whole run's, which leaves out the targets that cost nothing, or else each target's own."""
    run = state.run
    if run.budget is None:
        return [_Budget(amount, [n], run.on(n)) for n, amount in enumerate(run.budgets) if amount]
    priced = sorted({source.offer.target for source in state.supplies.values() if source.offer.price})
    return [_Budget(run.budget, priced)] if priced else []


def affordable(state: State, offer: Offer) -> int:
    """How many more machines could be started, do some work and be wound down. A run may always have one."""
    budget = next((one for one in _budgets(state) if offer.target in one.targets), None)
    if budget is None or not offer.price:
        return offer.most
    spent, rate = budget.spending(state)
    bearable_rate = (budget.amount - spent) / (2 * WIND_DOWN_SECONDS)
    more = int(min((bearable_rate - rate) * 3600 / offer.price, offer.most))
    # One on another target may be of no use to the jobs that wait for this one.
    own = (machine for machine in budget.machines(state) if machine.offer.target == offer.target)
    return max(more, 0 if any(m.state in SERVING and not m.frozen for m in own) else 1)


def enforce(state: State) -> None:
    """Start no job that might not end in time, and stop the running ones while winding down is affordable."""
    for budget in _budgets(state):
        if any(state.targets[target].waiting for target in budget.targets) or any(
            machine.attempts for machine in budget.machines(state)
        ):
            _enforce(state, budget)


def _enforce(state: State, budget: _Budget) -> None:
    amount, targets = budget.amount, [state.targets[target] for target in budget.targets]
    spent, rate = budget.spending(state)
    # With nothing running, there must be enough left for one machine to be worth starting.
    least_rate = (
        min(s.offer.price for s in state.supplies.values() if s.offer.target in budget.targets) / 3600
    )
    left = amount - spent - min(max(rate, least_rate) * WIND_DOWN_SECONDS, amount * WIND_DOWN_SHARE)
    if not targets[0].over_budget and left <= rate * max(target.longest for target in targets):
        state.run.note = f"its budget of {amount:g}{budget.where} is nearly spent"
        text = f"Starting no more jobs{budget.where}: {spent:.2f} of the budget of {amount:g} is spent."
        state.decisions.append(Say(text, "budget.reached"))
        for target in budget.targets:
            state.targets[target].over_budget = True
            attempts.withdraw_queues(state, target)
    for attempt in state.attempts.values() if left <= 0 else ():
        at_rest = attempt.state == "frozen" and attempts.is_meant_frozen(attempt)
        costs = attempt.machine.offer.target in budget.targets
        if costs and attempt.state in OCCUPYING and not (at_rest or attempt.evicted):
            attempt.evicted = True
            state.changes.attempts.add(attempt)
            attempts.send_signal(state, attempt)
