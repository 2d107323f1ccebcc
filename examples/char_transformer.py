"""Teach a small transformer the Zen of Python, a character at a time."""

import codecs
import contextlib
import io

import torch
from arguments import parser_for
from torch import Tensor, nn
from torch.nn import functional as F

import spectralmc as smc

ALPHABET = 128
CONTEXT = 32
WIDTH = 64
HEADS = 4


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        output: Tensor = x + self.feed_forward(x)
        return output


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.characters = nn.Embedding(ALPHABET, WIDTH)
        self.positions = nn.Parameter(torch.randn(CONTEXT, WIDTH))
        self.layers = nn.Sequential(
            Block(), Block(), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, ALPHABET)
        )

    def forward(self, text: Tensor) -> Tensor:
        scores: Tensor = self.layers(self.characters(text) + self.positions)
        return scores

    def continued(self, text: Tensor, count: int) -> Tensor:
        for _ in range(count):
            likeliest = self(text[None, -CONTEXT:])[0, -1:].argmax(-1)
            text = torch.cat([text, likeliest])
        return text


def next_character_loss(scores: Tensor, following: Tensor) -> Tensor:
    return F.cross_entropy(scores.flatten(0, 1), following.flatten())


def zen_of_python() -> Tensor:
    with contextlib.redirect_stdout(io.StringIO()):  # importing it prints it
        import this
    return torch.tensor(list(codecs.decode(this.s, "rot13").encode("ascii")))


def main(device: smc.Device) -> None:
    text = zen_of_python()
    windows = text.unfold(0, CONTEXT + 1, 1)
    loader = smc.Loader((windows[:, :-1], windows[:, 1:]), 16, epochs=8, drop_last=True)
    optimiser = smc.AdamW(
        lr=1e-2,
        schedule=smc.Cosine(len(loader), warmup=20),
        clip_norm=1.0,
        groups=[smc.Group("*.bias", "positions", weight_decay=0.0)],
    )
    model = smc.unwrap(smc.run(smc.initialise(Transformer, seed=0), device))
    trained = smc.unwrap(smc.run(smc.fit(model, next_character_loss, loader, optimiser), device))

    model.load_state_dict(trained.state_dict)
    recited = smc.unwrap(smc.run(smc.call(model.continued, text[:CONTEXT], 32), device))
    print(f"recited: {bytes(recited.tolist()).decode()!r}")
    print(f"last loss: {trained.losses[-1]:.4f}")
    print("digest:", trained.digest)


if __name__ == "__main__":
    main(parser_for(__doc__).parse_args().device)
