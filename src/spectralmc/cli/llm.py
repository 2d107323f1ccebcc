"""The language-model commands."""

from spectralmc.cli.batch import batch
from spectralmc.cli.generate import chat, generate
from spectralmc.cli.score import decode, score

COMMANDS = generate, chat, batch, score, decode
