"""Align ragged sensor streams before each training step, without the result leaving the device.

An arm swings. From its encoder and its rate gyro, which have different clocks, a model learns where
it will be a moment later.
"""

import numpy as np
import torch
from arguments import parser_for
from torch import Tensor, nn

import spectralmc as smc
from spectralmc import streams

EPISODES, ROWS, STEPS = 16, 40, 200
AHEAD_SECONDS = 0.25
SECOND = 1_000_000_000


class Learner(nn.Module):
    """A call is one step of gradient descent. What it overwrites stays on the device."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Buffer(torch.zeros(2))
        self.loss = nn.Buffer(torch.zeros(()))

    def forward(self, values: Tensor, valid: Tensor) -> None:
        sensed, later, usable = values[..., :2], values[..., 2], valid.all(-1)

        def loss_at(weight: Tensor) -> Tensor:
            return ((sensed @ weight - later).square() * usable).sum() / usable.sum()

        gradient, loss = torch.func.grad_and_value(loss_at)(self.weight)
        self.weight.sub_(0.2 * gradient)
        self.loss.copy_(loss)


def recorded(step: int) -> list[streams.Stream]:
    """Episodes of different lengths, in each of which the arm turns steadily."""
    random = np.random.PCG64(step).random_raw((3, EPISODES)) % 1000 / 1000
    start, speed, seconds = 4 * random[0] - 2, 2 * random[1] - 1, 0.5 + random[2] / 2
    encoder, gyro = (
        [streams.grid(hertz, int(hertz * length)) for length in seconds] for hertz in (30, 333)
    )
    angles = [np.float32(a + v * t / SECOND) for a, v, t in zip(start, speed, encoder, strict=True)]
    rates = [np.full(len(t), v, np.float32) for v, t in zip(speed, gyro, strict=True)]
    return [
        streams.Stream(encoder, angles),
        streams.Stream(gyro, rates, "previous", tolerance_ns=SECOND // 100),
        streams.Stream(encoder, angles, offset_ns=-int(AHEAD_SECONDS * SECOND)),
    ]


@smc.program
def train(steps: int = STEPS) -> smc.Steps[dict[str, smc.Array], smc.errors.Error]:
    times = streams.grid(50, ROWS)
    example = torch.zeros(EPISODES, ROWS, 3), torch.zeros(EPISODES, ROWS, 3, dtype=torch.bool)
    captured = yield from smc.Capture(Learner(), example)
    state = yield from smc.Place(captured.state)
    for step in range(steps):
        staged = yield from streams.stage(recorded(step), times)
        aligned = yield from smc.Infer(staged.graph, (staged.inputs,))
        state = yield from smc.TrainStep(captured.graph, state, (aligned,))
    return dict((yield from smc.Fetch(state)))


def main(device: smc.Device) -> None:
    state = smc.unwrap(smc.run(train(), device))
    print(f"weights: {state['buffer/weight'].data.round(4)}, and in truth [1, {AHEAD_SECONDS}]")
    print(f"last loss: {state['buffer/loss'].data:.2g}\ndigest: {smc.digest(state)}")


if __name__ == "__main__":
    main(parser_for(__doc__).parse_args().device)
