"""TorchScript and `torch.export`, with which many scripts end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.jit._script import RecursiveScriptModule, ScriptModule

from interpreters.lazy.patches import Patches
from interpreters.lazy.recorder import Recorder

Original = Callable[..., Any]


def install(recorder: Recorder, patches: Patches, suspending: Original) -> None:
    def saving(original: Original, module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        """C++ writes the file, with the module's constants as well as its state."""
        with recorder.aside():
            for tensor in *module.parameters(), *module.buffers():
                recorder.open(tensor, is_read=True)
        return suspending(original, module, *args, **kwargs)

    for kind in ScriptModule, RecursiveScriptModule:
        for name in vars(kind).keys() & {"save", "save_to_buffer"}:  # none under PYTORCH_JIT=0
            patches.around(kind, name, saving)
    # It traces with tensors that have no elements.
    patches.around(torch.export, "export", suspending)
