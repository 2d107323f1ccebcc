"""Recover the coefficients of a noisy linear law."""

import torch
from arguments import parser_for
from torch import Tensor, nn
from torch.nn import functional as F

import spectralmc as smc

COEFFICIENTS = [2.0, -3.0, 0.5, 0.0, 1.0, -1.0, 4.0, 0.25]


def observations(count: int) -> tuple[Tensor, Tensor]:
    x = torch.randn(count, len(COEFFICIENTS))
    return x, x @ torch.tensor([COEFFICIENTS]).T + 1.5 + 0.1 * torch.randn(count, 1)


def main(device: smc.Device) -> None:
    # Stock torch would draw other numbers on another CPU, so data and weights come from a run too.
    data = smc.unwrap(smc.run(smc.call(observations, 1024, seed=0), device))
    model = smc.unwrap(smc.run(smc.initialise(lambda: nn.Linear(len(COEFFICIENTS), 1)), device))

    loader = smc.Loader(data, batch_size=64, epochs=20)
    optimiser = smc.SGD(lr=0.05, momentum=0.5, schedule=smc.Cosine(len(loader)))
    trained = smc.unwrap(smc.run(smc.fit(model, F.mse_loss, loader, optimiser), device))

    found = trained.state_dict["weight"][0].tolist()
    print("coefficients:", " ".join(f"{each:.2f}" for each in found))
    print(f"worst error: {max(abs(a - b) for a, b in zip(found, COEFFICIENTS, strict=True)):.4f}")
    print("digest:", trained.digest)


if __name__ == "__main__":
    main(parser_for(__doc__).parse_args().device)
