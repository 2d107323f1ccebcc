"""What keeping a run folder costs: python tools/receipt_cost.py RUN.toml --device D

It times one run at the default interval. All the folder's work lies between a reading of the losses
and the next step, or in a look for signals, so those times are an upper bound.
"""

import argparse
import tempfile
import time

import spectralmc as smc
from effects.compute import Fetch, TrainStep
from effects.process import HoldSignals, TakeSignal
from spectralmc import pricing


class Stopwatch:
    """From the end of the first step to the end of the last checkpoint."""

    def __init__(self):
        self.began = self.ended = self.paused = None
        self.keeping = 0.0

    def wrap(self, inner):
        def perform(effect):
            before = time.perf_counter()
            if self.paused and isinstance(effect, TrainStep | TakeSignal | HoldSignals):
                self.keeping, self.paused, self.ended = (
                    self.keeping + before - self.paused,
                    None,
                    before,
                )
            reply = inner(effect)
            after = time.perf_counter()
            if isinstance(effect, TrainStep):
                self.began = self.began or after
            elif self.began and isinstance(effect, Fetch):
                self.paused = self.paused or after
            elif isinstance(effect, TakeSignal):
                self.keeping += after - before
            return reply

        return perform


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_file")
    parser.add_argument("--device", required=True)
    parser.add_argument("--stop-after", type=int, default=10_000)
    parser.add_argument(
        "--under", help="a folder on the disk to measure; by default, the temporary"
    )
    options = parser.parse_args()
    device = smc.parse_device(options.device) or parser.error("--device names no device")
    settings = smc.unwrap(smc.run(pricing.read_settings(options.run_file), device))
    watch = Stopwatch()
    with tempfile.TemporaryDirectory(dir=options.under) as folder:
        keeping = smc.Checkpoints(folder)
        training = pricing.train(settings, stop_after=options.stop_after, checkpoints=keeping)
        steps = smc.unwrap(smc.run(training, device, wrappers=[watch.wrap])).step
    whole = watch.ended - watch.began
    print(f"{watch.keeping:.3f} s of {whole:.2f} s in {steps} steps: {watch.keeping / whole:.2%}")


if __name__ == "__main__":
    main()
