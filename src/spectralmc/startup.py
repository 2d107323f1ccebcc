"""What importing the package needs of its process. This may import only the standard library."""

from __future__ import annotations

import getpass
import importlib.util
import os
import sys
from pathlib import Path

_OWN_PACKAGES = "effects", "interpreters"
_ROOT = Path(__file__).parent.parent


def prepare() -> None:
    if _is_command() and sys.argv[0] == "-m" and not sys.flags.safe_path and _hiding():
        # `python -m` puts the current folder first, where the installed command never looks.
        del sys.path[0]
    if found := _hiding():
        name, place = found
        reason = f"{place} hides SpectralMC's own package {name!r}: give it another name"
        if not _is_command():
            raise ImportError(reason, name=name, path=place)
        print(f"spectralmc: {reason}", file=sys.stderr)
        raise SystemExit(2)
    if sys.platform == "linux":  # elsewhere, `interpreters` refuses when it is first needed
        for name in _OWN_PACKAGES:  # now, before a change to `sys.path` can hide them
            importlib.import_module(name)
        _name_the_user()


def _is_command() -> bool:
    """While `python -m` imports a module's package, the first argument is `-m`."""
    if sys.argv[:1] != ["-m"]:
        return any(Path(script).name == "spectralmc" for script in sys.argv[:1])
    module = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    return module.partition(".")[0] == "spectralmc"


def _hiding() -> tuple[str, str] | None:
    """The name and place of a module that Python would take for one of ours."""
    for name in _OWN_PACKAGES:
        if name in sys.modules:
            place = getattr(sys.modules[name], "__file__", None)
        else:
            place = getattr(importlib.util.find_spec(name), "origin", None)
        if place is None or Path(place).resolve() != (_ROOT / name / "__init__.py").resolve():
            return name, place or f"the module {name!r} that is imported already"
    return None


def _name_the_user() -> None:
    """Before 2.13, torch cannot capture for a user without a name, as under `docker run --user`."""
    try:
        getpass.getuser()
    except (KeyError, OSError):
        os.environ["LOGNAME"] = f"uid_{os.getuid()}"
