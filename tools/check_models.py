"""Train transformers' ResNet-18, GPT-2 and BERT at full size for three steps, and print digests.

The lines must be equal on every device, and for every supported version of torch.
"""

import argparse

import torch
import transformers

import spectralmc as smc

TOKENS = (torch.arange(64).reshape(2, 32) * 7919) % 30_000
MASK = torch.tensor([[1] * 32, [1] * 20 + [0] * 12])
TEXT = {"input_ids": TOKENS, "attention_mask": MASK, "labels": TOKENS.masked_fill(MASK == 0, -100)}
PIXELS = (torch.arange(2 * 3 * 224 * 224) * 7919 % 255).reshape(2, 3, 224, 224) / 256
IMAGES = {"pixel_values": PIXELS, "labels": torch.tensor([3, 7])}

RESNET_18 = transformers.ResNetConfig(
    hidden_sizes=[64, 128, 256, 512], depths=[2, 2, 2, 2], layer_type="basic", num_labels=1000
)
MODELS = {
    "resnet-18": (lambda: transformers.ResNetForImageClassification(RESNET_18), IMAGES),
    "gpt-2": (lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config()), TEXT),
    "bert": (lambda: transformers.BertForMaskedLM(transformers.BertConfig()), TEXT),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", required=True, type=smc.parse_device)
    parser.add_argument("names", nargs="*", default=MODELS, help=f"any of: {' '.join(MODELS)}")
    options = parser.parse_args()
    for name in options.names:
        factory, batch = MODELS[name]
        model = smc.unwrap(smc.run(smc.initialise(factory, seed=1), options.device))
        fitting = smc.fit(model, lambda y, _: y.loss, [batch] * 3, smc.AdamW(lr=1e-4), seed=7)
        trained = smc.unwrap(smc.run(fitting, options.device))
        print(name, trained.digest, *(f"{loss:.4f}" for loss in trained.losses), flush=True)


if __name__ == "__main__":
    main()
