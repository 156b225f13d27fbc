"""A large run's ledger, without running it: a real frozen run, with attempts written in."""

import asyncio
import json
import random

from outhaul import launch
from outhaul.planning.preflight import Request
from outhaul.planning.recording import record_run

MACHINES, CORES, PRICE = 10, 4, 0.5
FAILS_EVERY = 1000


def large_run(ledger, jobs):
    resources = {"memory": "100MB", "time": "1m"}
    spec = {"name": "big", "sweep": {"n": f"1..{jobs}"}, "command": "true", "resources": resources}
    request = Request(spec)
    draft = asyncio.run(record_run(ledger, request, request.plan(), launch.LazyBlockStore(ledger.home)))
    draft.lock.release()
    handle, chance = draft.handle, random.Random(1)
    key, start, offer = handle.key, handle.times()[0], handle.spec["offers"][0]["name"]
    free_at, attempts = [start] * (MACHINES * CORES), []
    for job in range(jobs):
        slot, seconds = job % len(free_at), chance.uniform(1, 30)
        outcome = "succeeded" if (job + 1) % FAILS_EVERY else "failed"
        span = (free_at[slot], free_at[slot] + seconds, seconds)
        attempts.append((job + 1, job, f"m{slot // CORES}", outcome, *span, chance.randrange(10**7, 10**8)))
        free_at[slot] += seconds
    end, failed = max(free_at), jobs // FAILS_EVERY
    with ledger.transaction() as db:
        db.executemany(
            f"""INSERT INTO attempts (run, id, job, machine, outcome, started, ended, seconds, peak_memory,
                number, cores, memory, gpus, state, node, stderr_tail, spent, evicted)
                VALUES ({key}, ?, ?, ?, ?, ?, ?, ?, ?, 1, 1, 1e8, 0, 'collected', '', '', 0, 0)""",
            attempts,
        )
        db.executemany(
            f"""INSERT INTO machines (id, run, offer, price, created, state, closed, cost, billed_at, nodes,
                leaving) VALUES (?, {key}, ?, {PRICE}, ?, 'terminated', ?, 2.5, 0, 0, 1)""",
            [(f"m{number}", offer, start, end) for number in range(MACHINES)],
        )
        db.execute("UPDATE jobs SET state = 'succeeded', attempts = 1, last = job + 1")
        db.execute(f"UPDATE jobs SET state = 'failed', reason = 'exit code 1' WHERE last % {FAILS_EVERY} = 0")
        counts = json.dumps({"succeeded": jobs - failed, "failed": failed})
        db.execute("UPDATE runs SET state = 'failed', ended = ?, counts = ?", (end, counts))
    return handle
