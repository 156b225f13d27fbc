"""python -m tests.simulation --histories N [--first SEED], or --seed SEED --verbose to replay one."""

import argparse
import sys
import time
import traceback
from collections import Counter
from random import Random

from tests.simulation.history import FEATURES, play, scratch_ledger
from tests.simulation.scenario import draw


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description="Play simulated runs.")
    parser.add_argument("--histories", type=int, default=1000, help="how many to play")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seed", type=int, help="play only this one")
    parser.add_argument("--verbose", action="store_true", help="print every event and decision")
    for feature, meaning in FEATURES.items():
        parser.add_argument(
            f"--{feature}", dest="features", action="append_const", const=feature, help=meaning
        )
    parser.add_argument("--target", help="play only the seeds with this target, such as allocations")
    options = parser.parse_args()
    if not __debug__:
        parser.error("the checks are assertions, so it cannot run with -O")
    features = options.features or ()
    if "temp" in features and "fan-out" in features:
        parser.error("--fan-out has temp outputs of its own, so leave out --temp")
    replay = options.seed is not None
    seeds = [options.seed] if replay else range(options.first, options.first + options.histories)
    seeds = [seed for seed in seeds if options.target in (None, draw(Random(seed)).target)]
    times, histories, played, broken = Counter(), Counter(), 0, 0
    began = time.process_time()
    with scratch_ledger() as ledger:
        for seed in seeds:
            try:
                seen = play(ledger, seed, features, options.verbose)
            except KeyboardInterrupt:
                break
            except Exception as error:
                if replay:
                    raise
                broken += 1
                place = traceback.extract_tb(error.__traceback__)[-1]
                print(f"seed {seed}: {place.name}: {str(error) or place.line}", flush=True)
            else:
                times.update(seen)
                histories.update(seen.keys())
            played += 1
    print(f"{'':42}{'times':>12}{'histories':>12}")
    for happening in sorted(times):
        print(f"{happening:42}{times[happening]:12,}{histories[happening]:12,}")
    each = 1000 * (time.process_time() - began) / max(played, 1)
    print(f"{played:,} histories, {broken:,} with a broken promise; {each:.1f} ms of CPU time each")
    return int(broken > 0 or played < len(seeds))


sys.exit(main())
