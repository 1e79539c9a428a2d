"""Print why this machine cannot run a GPU check, or print nothing if it can. It needs only the standard library.

Each argument is a key of `CONDITIONS`, or else a module that must be installed. The exit status is 0 whether or not
they are met, so any other status is a crash, which scripts/gpu_check.sh counts as a failure.
"""

import os
import sys

from detrt.errors import CrashError, MachineError
from detrt.requirements import PYTORCH, is_installed
from detrt.system import cuda_install, machine, tensorrt_install

DETRT_NEEDS = ("annotated_types", "click", "filelock", "onnx", "onnx_graphsurgeon", "onnxruntime", "PIL", "polygraphy")
DETRT_NEEDS += ("pydantic", "rich", "scipy", "yaml")


def require(condition, reason):
    if not condition:
        raise MachineError(reason)


def require_modules(*modules):
    missing = [module for module in modules if not is_installed(module)]
    require(not missing, f"it needs {', '.join(missing)}")


def require_compiler():
    require_modules("filelock")
    from detrt.system import plugin

    plugin.configure_command()


def require_torch_with_cuda():
    require_modules("torch")
    import torch

    require(torch.cuda.is_available(), f"torch {torch.__version__} sees no GPU")


def require_tensorrt():
    runtime = tensorrt_install.choose_runtime()
    require(runtime.gpu, f"{runtime} does not support this GPU")


def require_plugin_tools():
    require(tensorrt_install.choose_runtime().module == "tensorrt", "TensorRT-RTX takes no plugins")
    require_compiler()
    from detrt.system import plugin

    require(plugin.require_matching_headers(), f"it needs TensorRT's headers: {machine.HEADERS_FIX}")


CONDITIONS = {
    "gpu": lambda: require(machine.find_gpu(), "no GPU was found"),
    "compiler": require_compiler,
    "sanitizer": lambda: require(machine.find_tool("compute-sanitizer"), "it is not installed"),
    "cuda-bindings": cuda_install.require_cuda_bindings,
    "torch-with-cuda": require_torch_with_cuda,
    "trained-models": lambda: require(os.environ.get("DETRT_TRAINED"), "it needs trained models in $DETRT_TRAINED"),
    "detrt-for-onnx": lambda: require_modules(*DETRT_NEEDS),
    "all-of-detrt": lambda: require_modules(*DETRT_NEEDS, *PYTORCH),
    "any-tensorrt": require_tensorrt,
    "plugin-tools": require_plugin_tools,
}


def main():
    try:
        for name in sys.argv[1:]:
            CONDITIONS[name]() if name in CONDITIONS else require_modules(name)
    except CrashError:
        raise
    except MachineError as error:
        sys.stdout.write(" ".join(str(error).split()))


if __name__ == "__main__":
    main()
