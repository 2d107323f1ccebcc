"""The `--device` option that every example takes."""

import argparse

import spectralmc as smc


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", type=_device, default="cpu", help="cpu, cuda[:N] or rocm[:N]")
    return parser


def _device(text: str) -> smc.Device:
    device = smc.parse_device(text)
    if device is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a device")
    return device
