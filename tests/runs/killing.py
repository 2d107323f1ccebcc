"""Start the long run 50 times and kill it. Children are forked, to import torch only once."""

import os
import random
import signal
import sys
import time
from pathlib import Path

from runs_support import long_fit

import spectralmc as smc

MOMENTS = ["WriteFolder"] * 3 + ["WriteFile", "DiscardFolder", "AppendFile", "TrainStep", "Load"]


def telling(pipe, moment, count):
    """It tells when that effect is about to happen, and later waits, in case the kill is slow."""
    seen = []

    def wrap(inner):
        def perform(effect):
            seen.append(type(effect).__name__)
            if seen[-1] == moment and seen.count(moment) == count:
                os.write(pipe, b"!")
            if seen.count("TrainStep") > 20:
                time.sleep(60)
            return inner(effect)

        return perform

    return wrap


def main(folder):
    smc.unwrap(smc.run(long_fit(None, stop_after=1), smc.Cpu(1)))
    chance, in_writes = random.Random(0), 0
    for _ in range(50):
        listening, pipe = os.pipe()
        wrapper = telling(pipe, chance.choice(MOMENTS), chance.randint(1, 3))
        if (child := os.fork()) == 0:
            print(smc.run(long_fit(folder), smc.Cpu(1), wrappers=[wrapper]), flush=True)
            os._exit(1)
        os.close(pipe)
        os.read(listening, 1)
        time.sleep(chance.choice([0.0005, 0.005]) * chance.random())
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        os.close(listening)
        in_writes += any(folder.glob(".*.partial"))
    print(in_writes)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
