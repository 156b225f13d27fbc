"""The output of `run --dry-run`."""

import shlex

from outhaul.cli.text import count, money, plain, say, table
from outhaul.planning.dry_run import REUSED, Forecast
from outhaul.storage.history import REPLACED
from outhaul.storage.locations import redact

SHOWN_REASONS = 5


def show_forecast(forecast: Forecast) -> None:
    preflight = forecast.preflight
    for notice in preflight.notices:
        say(plain(notice))
    total = sum(reasons.total() for reasons in forecast.reasons.values())
    reused = sum(reasons[REUSED] for reasons in forecast.reasons.values())
    for job, reason, command in forecast.shown:
        say(f"{plain(job)}  ({plain(reason)})")
        for line in plain(command if isinstance(command, str) else shlex.join(command)).splitlines():
            say(f"    {line}")
    if more := total - reused - len(forecast.shown):
        say(f"... and {count(more, 'more job')}")
    rows = []
    for step, reasons in forecast.reasons.items():
        why = [f"{number:,}: {reason}" for reason, number in reasons.most_common() if reason != REUSED]
        runs = reasons.total() - reasons[REUSED]
        rows.append((step, f"{runs:,}", f"{reasons[REUSED]:,}", "; ".join(why[:SHOWN_REASONS])))
    say("\n" * bool(forecast.shown) + table(("STEP", "RUN", "REUSE", "WHY"), rows) + "\n")
    say(f"{total - reused:,} of {count(total, 'job')} would run, and {reused:,} would be reused.")
    _show_changes(forecast)
    offers = [offer for offer in preflight.offers if not offer.fallback]
    kind = preflight.target.kind
    most = sum(offer.nodes * offer.most for offer in offers)
    cores = sum(offer.shape.cores * offer.nodes * offer.most for offer in offers)
    say(f"Target:   {kind}, up to {count(most, 'machine')} with {count(cores, 'core')} in all")
    if price := offers[0].price:
        cost = f"{money(price)} an hour for each machine, so at most {money(price * most)} an hour"
        if forecast.core_hours:
            limit = forecast.core_hours / offers[0].shape.cores * price
            cost += f"; about {money(limit)} on full machines if every job takes its time limit"
        budget = getattr(preflight.target, "budget", None)
        say(f"Cost:     {cost}" + (f"; the budget is {money(budget)}" if budget else ""))
    say(f"Results:  {plain(redact(preflight.plan.results))}")


def _show_changes(forecast: Forecast) -> None:
    if forecast.undecided:
        say(f"{forecast.undecided:,} of those would run only if the jobs before them make other outputs.")
    if forecast.replaced:
        runs = ", ".join(run for run, _ in forecast.replaced.most_common(SHOWN_REASONS))
        fate = (
            f"kept in {REPLACED}" if forecast.kept else "deleted, as `history` is 0; an edited file is kept"
        )
        results = count(forecast.replaced.total(), "result")
        say(
            plain(
                f"{results} of run{'s' * (len(forecast.replaced) > 1)} {runs} would be replaced, and {fate}."
            )
        )
    if forecast.restored:
        say(f"{count(forecast.restored, 'result')} would come back from {REPLACED}.")
    if forecast.moved:
        say(f"{count(forecast.moved, 'result')} would move over from jobs that have left the file.")
