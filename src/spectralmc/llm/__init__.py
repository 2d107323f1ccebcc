"""Language-model inference with the same logits on every device and in every batch.

Each function gives a program for `spectralmc.run`.
"""

from spectralmc.llm.completion import Completion
from spectralmc.llm.generating import Turn, chat, generate, generate_batch
from spectralmc.llm.model import LlmError, Model, load
from spectralmc.llm.requests import Chat, Prompt, Request
from spectralmc.llm.sampling import Sampling
from spectralmc.llm.scoring import Passage, Scores, score
from spectralmc.llm.tokens import decode, encode

__all__ = [
    "Chat",
    "Completion",
    "LlmError",
    "Model",
    "Passage",
    "Prompt",
    "Request",
    "Sampling",
    "Scores",
    "Turn",
    "chat",
    "decode",
    "encode",
    "generate",
    "generate_batch",
    "load",
    "score",
]
