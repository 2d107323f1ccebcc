"""A loop of your own: an update rule written in torch, run until the loss is small enough."""

import torch
from arguments import parser_for
from torch import Tensor, nn
from torch.nn import functional as F

import spectralmc as smc

GOOD_ENOUGH = 2e-3


class SignDescent(nn.Module):
    """A call is one whole step. What it overwrites is the state that stays on the device."""

    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1))
        self.rate = nn.Buffer(torch.tensor(0.02))
        self.recent_loss = nn.Buffer(torch.tensor(1.0))

    def forward(self, x: Tensor, y: Tensor) -> None:
        def loss_at(weights: dict[str, Tensor]) -> Tensor:
            return F.mse_loss(torch.func.functional_call(self.network, weights, x), y)

        weights: dict[str, Tensor] = dict(self.network.named_parameters())
        gradients, loss = torch.func.grad_and_value(loss_at)(weights)
        with torch.no_grad():
            for name, weight in weights.items():
                weight.sub_(self.rate * gradients[name].sign())
            self.rate.mul_(0.997)
            self.recent_loss.lerp_(loss, 0.1)


def sine_wave() -> tuple[Tensor, Tensor]:
    x = 6 * torch.rand(1024, 1) - 3
    return x, x.sin()


@smc.program
def train() -> smc.Steps[tuple[int, float, str], smc.errors.Error]:
    """Gives the number of steps taken, the loss and the digest."""
    loader = smc.Loader((yield from smc.call(sine_wave)), batch_size=64, epochs=200)
    stepper = yield from smc.initialise(SignDescent)
    example = yield from smc.Load(loader, 0)
    captured = yield from smc.Capture(stepper, example.value)
    state = yield from smc.Place(captured.state)

    for step in range(len(loader)):
        batch = yield from smc.Load(loader, step)
        placed = yield from smc.Place(batch.arrays)
        state = yield from smc.TrainStep(captured.graph, state, (placed,))
        if (step + 1) % loader.steps_per_epoch == 0:  # a fetch waits for the device
            fetched = yield from smc.Fetch(state, ("buffer/recent_loss",))
            loss = float(fetched["buffer/recent_loss"].data)
            if loss < GOOD_ENOUGH:
                return step + 1, loss, smc.digest((yield from smc.Fetch(state)))
    return (yield from smc.fail(smc.errors.InvalidInput("GOOD_ENOUGH", "it was never reached")))


def main(device: smc.Device) -> None:
    steps, loss, digest = smc.unwrap(smc.run(train(), device))
    print(f"steps: {steps}\nlast loss: {loss:.5f}\ndigest: {digest}")


if __name__ == "__main__":
    main(parser_for(__doc__).parse_args().device)
