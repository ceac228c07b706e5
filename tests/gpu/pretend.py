"""A pretend GPU: the CPU's arithmetic under CUDA's rules of placement and waiting.

A tensor is "on the GPU" if its storage is in a set. Kernels, backward passes and NCCL are unseen.
"""

import threading
import traceback
import weakref
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from reap_ray.common import devices

_CUDA = torch.device("cuda", 0)
_PLACE = {"device": _CUDA, "is_cuda": True, "is_cpu": False}
_WAITING = frozenset(
    """item tolist __bool__ __int__ __float__ __index__ equal allclose bincount unique nonzero
    masked_select linalg_inv linalg_solve linalg_cholesky linalg_lu_factor linalg_svd linalg_eigh
    """.split()  # noqa: SIM905
)
_FROM_HOST_DATA = {"tensor", "as_tensor", "new_tensor"}
_UNTOUCHED = {"_parse_to", "device", "__set__", "_has_compatible_shallow_copy_type"}
_ACROSS_DEVICES = {"expand_as", "view_as", "backward", "grad"}
_ONLY_FLOATS = {"matmul", "__matmul__", "interpolate"}


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return []


def is_cuda(device):
    return isinstance(device, str | torch.device) and str(device).startswith("cuda")


class PretendGpu:
    """`faults` would raise or give wrong numbers on a GPU, and `waits` would stall its queue."""

    def __init__(self):
        self.faults, self.waits, self.calls = set(), set(), 0
        self._storages = weakref.WeakSet()

    @contextmanager
    def plugged_in(self):
        run, autocast, generator = threading.Thread.run, torch.autocast.__init__, torch.Generator

        def run_in_mode(thread):  # a mode holds for one thread
            with _Mode(self):
                run(thread)

        class HostGenerator(generator):
            def __new__(cls, device=None):
                return generator()

        def autocast_on_host(context, device_type, *arguments, **options):
            autocast(context, "cpu", *arguments, **options)

        group = torch._C._group_tensors_by_device_and_dtype

        def group_as_placed(*arguments):
            groups = group(*arguments).items()
            return {(found[0][0][0].device, dtype): found for (_, dtype), found in groups}

        with ExitStack() as stack:
            for replacement in (
                (devices, "gpu_problem", lambda: None),
                (torch.cuda, "get_device_name", lambda: "a pretend GPU"),
                (threading.Thread, "run", run_in_mode),
                (torch.autocast, "__init__", autocast_on_host),
                (torch, "Generator", HostGenerator),
                (torch._C, "_group_tensors_by_device_and_dtype", group_as_placed),
            ):
                stack.enter_context(patch.object(*replacement))
            with _Mode(self):
                yield self

    @contextmanager
    def never_waiting(self):
        self.waits.clear()
        yield
        assert not self.waits, sorted(self.waits)

    def call(self, function, arguments, options):
        name = getattr(function, "__name__", "")
        if name in _UNTOUCHED or torch.compiler.is_exporting():
            return function(*arguments, **options)
        if name in ("to", "cpu", "cuda"):
            return self._move(name, *arguments, **options)
        given = tensors_in([arguments, list(options.values())])
        on_host = [each for each in given if not self._holds(each)]
        involved, asked = len(on_host) < len(given), options.get("device")
        if name == "pin_memory":
            self._note(self.faults, "pins a CUDA tensor", involved)
            return arguments[0].clone()
        if not (involved or is_cuda(asked)):
            return function(*arguments, **options)
        if name == "__get__" and function.__self__.__name__ in _PLACE:
            return _PLACE[function.__self__.__name__]

        self.calls += 1
        if name in ("__getitem__", "__setitem__"):
            self._check_indexing(*arguments)
        elif name == "copy_":
            self._note(self.waits, "copies across devices", on_host and not options)
        else:
            is_mixed = involved and any(each.dim() for each in on_host)
            self._note(
                self.faults, f"{name} mixes devices", is_mixed and name not in _ACROSS_DEVICES
            )
            self._check_call(name, arguments, given)
        result = function(*arguments, **options | ({"device": "cpu"} if is_cuda(asked) else {}))
        follows_first = name in ("__getitem__", "copy_", "expand_as", "view_as")
        stays = self._holds(arguments[0]) if follows_first else asked is None or is_cuda(asked)
        return self._take(result) if stays else result

    def _move(self, name, tensor, *arguments, copy=False, **options):
        was_here = self._holds(tensor)
        if name != "to":
            is_here, dtype, queued = name == "cuda", None, options.get("non_blocking")
        elif arguments and isinstance(like := arguments[0], torch.Tensor):
            is_here, dtype, queued = self._holds(like), like.dtype, options.get("non_blocking")
        else:
            device, dtype, queued, _ = torch._C._nn._parse_to(*arguments, **options)
            is_here = was_here if device is None else device.type == "cuda"
        self._note(self.waits, "copies across devices", was_here != is_here and not queued)
        self._note(self.faults, "reads a copy before it ends", was_here and not is_here and queued)
        moved = tensor.to(dtype or tensor.dtype, copy=copy or was_here != is_here)
        return self._take(moved) if is_here else moved

    def _check_indexing(self, tensor, index, value=None):
        indices, is_here = tensors_in(index), self._holds(tensor)
        for each in indices:
            is_mask, is_apart = each.dtype == torch.bool, self._holds(each) != is_here
            self._note(self.waits, "indexes by a mask or the host", is_mask or is_apart)
            self._note(
                self.faults, "indexes the host from CUDA", is_apart and not is_here and each.dim()
            )
        if indices and isinstance(value, torch.Tensor) and value.dim():
            self._note(self.faults, "assigns across devices", self._holds(value) != is_here)

    def _check_call(self, name, arguments, given):
        reads_counts = name == "repeat_interleave" and len(given) > 1
        uploads = name in _FROM_HOST_DATA and not tensors_in(arguments[-1])
        self._note(self.waits, name, name in _WAITING or reads_counts or uploads)
        self._note(self.faults, "numpy of a CUDA tensor", name in ("numpy", "__array__"))
        if name in _ONLY_FLOATS:
            self._note(self.faults, f"{name} of integers", not given[0].is_floating_point())
        if name == "conv2d" and not torch.is_autocast_enabled("cpu"):
            self._note(self.faults, "float32 runs as TF32", torch.backends.cudnn.allow_tf32)
        if name.startswith("_fused_adam"):  # it pairs these by their places in memory
            for alike in zip(*arguments[:4], strict=True):
                layouts = {each.squeeze().stride() for each in alike}
                self._note(self.faults, "fused Adam over unlike strides", len(layouts) > 1)

    def _holds(self, tensor):
        return not tensor.is_meta and tensor.untyped_storage() in self._storages

    def _take(self, result):
        self._storages.update(each.untyped_storage() for each in tensors_in(result))
        return result

    def _note(self, found, what, happened):
        if happened:
            frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_stack(None)]
            own = (f"{file}:{line}" for file, line in frames if "/reap_ray/" in file)
            found.add(f"{next(own, 'a test')}: {what}")


class _Mode(TorchFunctionMode):
    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, function, types, arguments=(), options=None):
        return self._gpu.call(function, arguments, options or {})


class RealGpu:
    """What a test may ask of either."""

    @contextmanager
    def never_waiting(self):
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")
