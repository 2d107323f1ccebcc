"""Classify scikit-learn's handwritten digits with an MLP, or with a CNN that uses BatchNorm."""

import torch
from arguments import parser_for
from sklearn.datasets import load_digits  # type: ignore[import-untyped]
from torch import Tensor, nn
from torch.nn import functional as F

import spectralmc as smc


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(64, 128),
        nn.ReLU(),
        nn.Linear(128, 128),
        nn.ReLU(),
        nn.Linear(128, 10),
    )


def cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1, bias=False),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )


MODELS = {"mlp": mlp, "cnn": cnn}


def with_noise(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    return images + 0.1 * torch.randn_like(images), labels


def main(device: smc.Device, name: str) -> None:
    pixels, classes = load_digits(return_X_y=True)
    # The pixels are integers up to 16, so this division is exact everywhere.
    images = torch.tensor(pixels, dtype=torch.float32).reshape(-1, 1, 8, 8) / 16
    labels = torch.tensor(classes)
    held_out = torch.arange(len(labels)) % 5 == 0

    model = smc.unwrap(smc.run(smc.initialise(MODELS[name], seed=0), device))
    loader = smc.Loader((images[~held_out], labels[~held_out]), 64, epochs=30, drop_last=True)
    optimiser = smc.AdamW(lr=5e-3, schedule=smc.Cosine(len(loader), warmup=20))
    training = smc.fit(model, F.cross_entropy, loader, optimiser, augment=with_noise)
    trained = smc.unwrap(smc.run(training, device))

    model.load_state_dict(trained.state_dict)
    scores = smc.unwrap(smc.run(smc.call(model.eval(), images[held_out]), device))
    print(f"held-out accuracy: {(scores.argmax(1) == labels[held_out]).float().mean():.4f}")
    print("digest:", trained.digest)


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--model", choices=MODELS, default="mlp")
    options = parser.parse_args()
    main(options.device, options.model)
