"""CUDA's and ROCm's library names, function names and compiler flags."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import final

from attrs import frozen

from effects.errors import ToolchainUnavailable
from interpreters.refusal import Refusal


@final
@frozen(eq=False)
class Vendor:
    name: str
    dialect: str
    compiler_name: str
    compiler_library: str
    compiler_prefix: str
    compiler_output: str
    """The word that the compiler's API uses for finished machine code."""
    architecture_pattern: str
    architecture_flag: str
    flags: tuple[str, ...]
    driver_library: str
    driver_functions: Mapping[str, str]
    error_name_function: str
    package_folders: tuple[tuple[str, str], ...]
    """Python packages that may carry the libraries, each with a pattern for the folder inside."""
    root_variables: tuple[str, ...]
    default_root: str
    most_threads: int
    """In one launch."""
    remedy: str


CUDA = Vendor(
    name="CUDA",
    dialect="cuda",
    compiler_name="NVRTC",
    compiler_library="libnvrtc.so",
    compiler_prefix="nvrtc",
    compiler_output="CUBIN",
    architecture_pattern=r"sm_[0-9]{2,3}[af]?",
    architecture_flag="--gpu-architecture=",
    flags=("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"),
    driver_library="libcuda.so",
    driver_functions={
        "load_module": "cuModuleLoadData",
        "unload_module": "cuModuleUnload",
        "get_function": "cuModuleGetFunction",
        "launch_kernel": "cuLaunchKernel",
        "create_stream": "cuStreamCreate",
        "destroy_stream": "cuStreamDestroy_v2",
        "begin_capture": "cuStreamBeginCapture_v2",
        "end_capture": "cuStreamEndCapture",
        "instantiate_graph": "cuGraphInstantiateWithFlags",
        "launch_graph": "cuGraphLaunch",
        "destroy_graph": "cuGraphDestroy",
        "destroy_instance": "cuGraphExecDestroy",
    },
    error_name_function="cuGetErrorName",
    package_folders=(("nvidia", "*/lib"),),
    root_variables=("CUDA_HOME", "CUDA_PATH"),
    default_root="/usr/local/cuda",
    most_threads=1 << 41,
    remedy="install a CUDA build of torch, or `pip install nvidia-cuda-nvrtc`, or set CUDA_HOME",
)

ROCM = Vendor(
    name="ROCm",
    dialect="hip",
    compiler_name="hipRTC",
    compiler_library="libhiprtc.so",
    compiler_prefix="hiprtc",
    compiler_output="Code",
    architecture_pattern=r"gfx[0-9]{2,3}[0-9a-f](:[a-z]+[+-])*",
    architecture_flag="--offload-arch=",
    flags=(
        "-std=c++17",
        "-O3",
        "-ffp-contract=off",
        "-fno-gpu-flush-denormals-to-zero",
        "-fhip-fp32-correctly-rounded-divide-sqrt",
    ),
    driver_library="libamdhip64.so",
    driver_functions={
        "load_module": "hipModuleLoadData",
        "unload_module": "hipModuleUnload",
        "get_function": "hipModuleGetFunction",
        "launch_kernel": "hipModuleLaunchKernel",
        "create_stream": "hipStreamCreateWithFlags",
        "destroy_stream": "hipStreamDestroy",
        "begin_capture": "hipStreamBeginCapture",
        "end_capture": "hipStreamEndCapture",
        "instantiate_graph": "hipGraphInstantiateWithFlags",
        "launch_graph": "hipGraphLaunch",
        "destroy_graph": "hipGraphDestroy",
        "destroy_instance": "hipGraphExecDestroy",
    },
    error_name_function="hipGetErrorName",
    package_folders=(("torch", "lib"), ("_rocm_sdk_core", "lib")),
    root_variables=("ROCM_PATH",),
    default_root="/opt/rocm",
    most_threads=(1 << 32) - 1,
    remedy="install a ROCm build of torch, or set ROCM_PATH to a ROCm installation",
)


def vendor_for(architecture: str) -> Vendor | None:
    """Whose architecture this is the name of, if anyone's."""
    named = (each for each in (CUDA, ROCM) if re.fullmatch(each.architecture_pattern, architecture))
    return next(named, None)


def load_library(vendor: Vendor, name: str, tool: str) -> tuple[ctypes.CDLL, Path]:
    """Prefer the copy that torch has loaded, since two copies of a runtime share no streams."""
    problems = []
    for path in _candidates(vendor, name):
        try:
            return ctypes.CDLL(str(path)), path
        except OSError as error:
            problems += [str(error)] * path.is_absolute()
    cause = problems[0] if problems else f"{name} was not found"
    raise Refusal(ToolchainUnavailable(tool, f"{cause}; {vendor.remedy}"))


def _candidates(vendor: Vendor, name: str) -> Iterator[Path]:
    mapped = (
        line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()
    )
    yield from (Path(each) for each in mapped if Path(each).name.startswith(name))
    folders: list[Path] = []
    for package, pattern in vendor.package_folders:
        found = importlib.util.find_spec(package)
        for location in (found.submodule_search_locations or []) if found else []:
            folders += sorted(Path(location).glob(pattern))
    roots = [*filter(None, map(os.environ.get, vendor.root_variables)), vendor.default_root]
    folders += [Path(root, each).absolute() for root in roots for each in ("lib64", "lib")]
    for folder in folders:
        yield from sorted(folder.glob(f"{name}*"))
    yield from (Path(name), Path(f"{name}.1"))
