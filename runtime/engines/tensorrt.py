"""Runs a model with TensorRT 10, 11 or TensorRT-RTX. Its plan is cached beside the file, and rebuilt when stale."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from firmware_bridge import UserError
from runtime.atomic import write_atomic
from runtime.engines.cuda_driver import MAX_BATCH, Buffers, GpuEngine, call, find_gpu
from runtime.model_file import ModelFile

PACKAGES = ("tensorrt", "tensorrt_rtx")
SETTINGS_REVISION = 2  # Raise this when `builder_config` changes, so that stored plans are built again.
# TensorRT-RTX also lists 7.5, the RTX 20 series, but has no float32 matrix product there, and every model needs one.
RTX_CAPABILITIES = ("8.0", "8.6", "8.9", "12.0", "12.1")


@cache
def library() -> ModuleType:
    """Import whichever TensorRT package is installed."""
    name = next((name for name in PACKAGES if find_spec(name)), None)
    if not name:
        raise UserError("TensorRT is missing; take it from JetPack, or run: pip install tensorrt (or tensorrt-rtx)")
    trt = import_module(name)
    if name == "tensorrt" and int(trt.__version__.partition(".")[0]) < 10:
        raise UserError(
            f"TensorRT {trt.__version__} is too old; install version 10 or later (on a Jetson: JetPack 6.1 or later), "
            "or use --target cpu"
        )
    return trt


def check() -> None:
    """Raise `UserError` unless TensorRT is installed and supports the GPU."""
    gpu = find_gpu()
    if _is_rtx() and gpu.capability not in RTX_CAPABILITIES:
        raise UserError(
            f"TensorRT-RTX cannot run models on {gpu.name}; run: pip install tensorrt, or use --target cuda"
        )


def start(file: ModelFile, _threads: int) -> GpuEngine:
    """Load the plan of `file`, building it first if there is no valid one."""
    path, _, card = file
    call("cuCtxSetCurrent", find_gpu().context)
    runtime, stored = library().Runtime(_logger()), stored_plan(path)
    engine = stored and runtime.deserialize_cuda_engine(stored)
    engine = engine or runtime.deserialize_cuda_engine(_rebuild(file))
    if not engine:
        raise UserError(f"TensorRT cannot load its engine for {path} on {find_gpu().name}; use --target cuda or cpu")

    def prepare(batch: int, buffers: Buffers) -> Callable[[], None]:
        settings = context_settings(engine)
        context = engine.create_execution_context(*settings)  # A captured graph depends on its context's shapes.

        def infer(_keep_alive: object = (runtime, engine, settings)) -> None:
            if not (
                context
                and context.set_input_shape("samples", (batch, card.window))
                and context.set_tensor_address("samples", buffers.samples)
                and context.set_tensor_address("probabilities", buffers.probabilities)
                and context.execute_async_v3(buffers.stream)
            ):
                raise UserError(f"TensorRT failed to run {path}; delete {plan_path(path)}, or use --target cuda or cpu")

        return infer

    return GpuEngine(f"{_version()} on {find_gpu().name}", card.window, len(card.classes), prepare)


def context_settings(engine: Any) -> list[Any]:
    """Return the arguments for a new execution context.

    TensorRT-RTX would start with slow general kernels while it compiles better ones, and a CUDA graph would keep those.
    """
    if not _is_rtx():
        return []
    config = engine.create_runtime_config()
    config.dynamic_shapes_kernel_specialization_strategy = library().DynamicShapesKernelSpecializationStrategy.EAGER
    return [config]


def prebuild(file: ModelFile) -> str:
    """Build the plan beside an exported file if that can be done here, and return a line that says what happened."""
    if cause := _why_not_here():
        return f"no engine was built, so the device will build its own ({cause})"
    _rebuild(file)
    return f"built {plan_path(file.path)} with {_version()}; a device that differs will build its own"


def plan_path(path: Path) -> Path:
    """Return where the plan of the model file at `path` is cached."""
    return path.with_suffix(".engine")


def stored_plan(path: Path) -> bytes | None:
    """Return the cached plan, if it is whole and was built from this file, by this version, for this GPU."""
    with suppress(FileNotFoundError):
        key, _, plan = plan_path(path).read_bytes().partition(b"\n")
        return plan if key == _cache_key(path, plan) else None
    return None


def build_plan(model: bytes, window: int) -> bytes:
    """Build a plan. The network is strongly typed, so its precision comes from the file alone in every version."""
    builder, network, _parser = _parse(model)
    if (plan := builder.build_serialized_network(network, builder_config(builder, window))) is None:
        raise UserError(f"{_version()} could not build an engine, for the reason above; use --target cuda or cpu")
    return bytes(plan)


def check_parses(file: ModelFile) -> None:
    """Raise `UserError` if the graph has an operator that TensorRT lacks. That shows only where it can build."""
    if not _why_not_here():
        _logger().min_severity = library().Logger.INTERNAL_ERROR  # The parser would print the whole node too.
        try:
            _parse(file.content)
        finally:
            _logger().min_severity = library().Logger.ERROR


def _parse(model: bytes) -> tuple[Any, Any, Any]:
    """Return the builder, the network, and the parser, which holds the network's weights."""
    trt = library()
    builder = trt.Builder(_logger())
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, _logger())
    if not parser.parse(model):
        error = parser.get_error(0)
        cause = f"its operator {error.node_operator()!r} ({error.desc()})"
        raise UserError(f"{_version()} cannot take the model, for {cause}; use --target cuda or cpu")
    return builder, network, parser


def builder_config(builder: Any, window: int) -> Any:
    """Return the settings for a plan that takes every batch size and can be captured as a CUDA graph."""
    flags, config = library().BuilderFlag, builder.create_builder_config()
    config.clear_flag(flags.TF32)  # TF32 would round float32 products to 10 bits.
    if hasattr(flags, "REQUIRE_USER_ALLOCATION"):  # TensorRT-RTX would allocate as it runs, which cannot be captured.
        config.set_flag(flags.REQUIRE_USER_ALLOCATION)
    profile = builder.create_optimization_profile()
    profile.set_shape("samples", (1, window), (1, window), (MAX_BATCH, window))
    config.add_optimization_profile(profile)
    return config


def _rebuild(file: ModelFile) -> bytes:
    path, content, card = file
    print(f"Building a TensorRT engine for {path}; this can take a minute", file=sys.stderr)
    plan = build_plan(content, card.window)
    try:
        write_atomic(plan_path(path), _cache_key(path, plan) + b"\n" + plan)
    except OSError as error:
        print(f"The engine cannot be kept ({error.strerror}), so each start will build it", file=sys.stderr)
    return plan


def _why_not_here() -> UserError | None:
    try:
        if not _is_rtx():  # Only TensorRT-RTX can build without a GPU.
            find_gpu()
    except UserError as error:
        return error
    return None


def _cache_key(path: Path, plan: bytes) -> bytes:
    made_for = "any card" if _is_rtx() else f"{find_gpu().name} {find_gpu().capability}"  # RTX compiles on loading.
    digest = hashlib.sha256(path.read_bytes() + plan).hexdigest()
    return f"{_version()}, settings {SETTINGS_REVISION}, {made_for}, {digest}".encode()


def _is_rtx() -> bool:
    return library().__name__ == "tensorrt_rtx"


def _version() -> str:
    return f"{'TensorRT-RTX' if _is_rtx() else 'TensorRT'} {library().__version__}"


@cache
def _logger() -> Any:
    return library().Logger(library().Logger.ERROR)
