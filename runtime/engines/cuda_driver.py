"""What the GPU's engines share: the driver, its memory, and for those that launch many kernels, CUDA graphs."""

import ctypes
import weakref
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from firmware_bridge import Floats, UserError
from runtime.engines import check_finite

MAX_BATCH = 256  # Larger batches gain nothing, because the copy to the GPU dominates.
MAX_PINNED_BATCH = 2  # The driver copies batches of more windows faster through its own pinned memory.


class Gpu(NamedTuple):
    """The first GPU, with its compute capability and its primary context."""

    name: str
    capability: str
    shared_bytes: int  # The most that one block of threads may have.
    context: Any


class Buffers(NamedTuple):
    """The addresses of the input, the output and the stream, as the GPU sees them."""

    samples: int
    probabilities: int
    stream: int


# It prepares one batch size, and returns a function that queues one inference on the stream.
Prepare = Callable[[int, Buffers], Callable[[], None]]


@cache
def driver() -> ModuleType:
    """Import the CUDA driver's bindings."""
    try:
        from cuda.bindings import driver
    except ModuleNotFoundError:
        raise UserError('a GPU needs cuda-bindings; in the powerrt folder, run: pip install ".[gpu]"') from None
    return driver


@cache
def find_gpu() -> Gpu:
    """Return the first GPU, or raise `UserError` with the reason why there is none."""
    cuda = driver()
    try:
        (status,) = cuda.cuInit(0)
    except RuntimeError:
        raise UserError("no NVIDIA driver is installed; install one, or use --target cpu") from None
    if status:
        raise UserError(f"the NVIDIA driver offers no GPU ({status.name}); check nvidia-smi, or use --target cpu")
    device = call("cuDeviceGet", 0)
    name = call("cuDeviceGetName", 128, device).partition(b"\0")[0].decode()
    major, minor, shared_bytes = (
        call("cuDeviceGetAttribute", getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{each}"), device)
        for each in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
    )
    return Gpu(name, f"{major}.{minor}", shared_bytes, call("cuDevicePrimaryCtxRetain", device))


def call(function: str, *arguments: object) -> Any:
    """Call a function of the CUDA driver by name, and return its first result."""
    status, *results = getattr(driver(), function)(*arguments)
    if status:
        raise UserError(f"the GPU failed in {function} with {status.name}; check nvidia-smi, or use --target cpu")
    return results[0] if results else None


class Resources:
    """What an engine holds on the GPU. It is released with this object."""

    def __init__(self) -> None:
        self.context = find_gpu().context
        call("cuCtxSetCurrent", self.context)
        self._releases: list[tuple[str, Any]] = []
        weakref.finalize(self, _release, self.context, self._releases).atexit = False

    def own(self, release: str, acquire: str, *arguments: object) -> Any:
        """Call the driver's function `acquire`, and later `release` on its result."""
        resource = call(acquire, *arguments)
        self._releases.append((release, resource))
        return resource

    def pinned(self, rows: int, columns: int) -> Floats:
        """Return zeros in the host's memory, which the GPU can reach at the same address."""
        address = self.own("cuMemFreeHost", "cuMemAllocHost", 4 * rows * columns)
        array = np.ctypeslib.as_array((ctypes.c_float * columns * rows).from_address(int(address)))
        array[:] = 0
        return array


class GpuEngine:
    """An `Engine` that captures each batch size as a CUDA graph on first use, and then replays it."""

    max_batch = MAX_BATCH

    def __init__(self, description: str, window: int, classes: int, prepare: Prepare) -> None:
        self.description, self._prepare, self._resources = description, prepare, (resources := Resources())
        # The stream is never destroyed: the libraries may still refer to it as they shut down.
        self._stream = call("cuStreamCreate", driver().CUstream_flags.CU_STREAM_NON_BLOCKING)
        self._samples, self._answers = resources.pinned(MAX_PINNED_BATCH, window), resources.pinned(MAX_BATCH, classes)
        self._on_gpu = resources.own("cuMemFree", "cuMemAlloc", 4 * MAX_BATCH * window)
        call("cuMemsetD32", self._on_gpu, 0, MAX_BATCH * window)  # Rows past a batch's end are computed too.
        # The GPU writes its few answers straight into pinned memory, which saves a copy.
        self._buffers = Buffers(int(self._on_gpu), self._answers.ctypes.data, int(self._stream))
        self._launches: dict[int, Callable[[], object]] = {}
        self._kept: list[object] = []  # A CUDA graph replays addresses that these objects own.

    def run(self, windows: Floats) -> Floats:
        count = len(windows)
        batch = 1 << (count - 1).bit_length()  # A CUDA graph has one shape, so round up to a power of two.
        call("cuCtxSetCurrent", self._resources.context)
        if batch not in self._launches:
            self._launches[batch] = self._capture(batch)
        if batch <= MAX_PINNED_BATCH:
            self._samples[:count] = windows
        else:
            call("cuMemcpyHtoDAsync", self._on_gpu, windows.ctypes.data, windows.nbytes, self._stream)
        self._launches[batch]()
        call("cuStreamSynchronize", self._stream)
        check_finite(self._answers[:count])  # A GPU file carries a bad sample into its answer.
        return self._answers[:count].copy()

    def _capture(self, batch: int) -> Callable[[], object]:
        cuda, infer, stream = driver(), self._prepare(batch, self._buffers), self._stream
        copy = (self._on_gpu, self._samples.ctypes.data, self._samples[:batch].nbytes, stream)

        def queue() -> None:
            if batch <= MAX_PINNED_BATCH:
                call("cuMemcpyHtoDAsync", *copy)
            infer()

        for _ in range(2):  # The first calls allocate and tune, which cannot be captured.
            queue()
            call("cuStreamSynchronize", stream)
        call("cuStreamBeginCapture", stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            queue()
            captured = True
        except UserError:
            captured = False
        status, graph = cuda.cuStreamEndCapture(stream)
        if status or not captured:
            self.description += f"; no CUDA graph at batch {batch}"
            return queue
        # ONNX Runtime ends some runs with a callback that frees what the graph will read again.
        for node in call("cuGraphGetNodes", graph, cuda.cuGraphGetNodes(graph)[2]):
            if call("cuGraphNodeGetType", node) == cuda.CUgraphNodeType.CU_GRAPH_NODE_TYPE_HOST:
                call("cuGraphDestroyNode", node)
        executable = self._resources.own("cuGraphExecDestroy", "cuGraphInstantiate", graph, 0)
        call("cuGraphDestroy", graph)
        self._kept.append(infer)
        return lambda: call("cuGraphLaunch", executable, stream)


def _release(context: Any, resources: list[tuple[str, Any]]) -> None:
    """Ignore failures: after an error, a GPU refuses every call, and that error has been reported."""
    driver().cuCtxSetCurrent(context)
    for release, resource in reversed(resources):
        getattr(driver(), release)(resource)
