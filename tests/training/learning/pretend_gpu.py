"""A stand-in for a CUDA device, whose tensors say `cuda:0` and are computed on the CPU. It says nothing of speed.

torch's own CUDA autocast and derivatives run on it. It refuses what a GPU refuses, and the races that a GPU would lose
silently, and it counts the times that the host waits.
"""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch
from weakref import WeakValueDictionary

import torch
import torch._dynamo  # it inspects functions that are replaced below
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from training.learning import devices

aten = torch.ops.aten
CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
HALVES = (torch.float16, torch.bfloat16)
PRODUCTS = {aten.convolution, aten.convolution_backward, aten.mm, aten.addmm, aten.bmm, aten.baddbmm}
SIZED_BY_VALUES = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten.bincount, aten._unique2}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
FUSED_STEPS = {aten._fused_adam_, aten._fused_sgd_}


class DeviceFault(BaseException):
    """Not an Exception, so that no fallback hides it."""


def require(condition, fault):
    if not condition:
        raise DeviceFault(fault)


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    arriving = None  # the other stream that is still writing it

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=GPU, **layout)
        tensor.values_ = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *call):
        raise DeviceFault("A device tensor was used outside the thread that feeds the device.")

    def tolist(self):
        return self.cpu().tolist()

    def record_stream(self, stream):
        self.recorded = True


class Generator(torch.Generator):
    def __new__(cls, device=CPU):
        return super().__new__(cls)

    def __init__(self, device=CPU):
        self.on_gpu = torch.device(device).type == "cuda"

    def manual_seed(self, seed):
        super().manual_seed(seed)
        return self


class Stream:
    def __init__(self, gpu):
        self.gpu, self.written, self.unfinished = gpu, 0, []
        self.awaited = 0

    def wait_stream(self, other):
        other.awaited = other.written

    def record_event(self):
        queued = list(self.unfinished)
        return SimpleNamespace(synchronize=lambda: self.gpu.finish(queued))


class PretendGpu(TorchDispatchMode):
    """`waits` names each operation that stalled the host. An output of more than `room` bytes is out of memory."""

    def __init__(self):
        super().__init__()
        self.waits, self.room = [], float("inf")
        self.work = self.current = Stream(self)
        self.pinned = WeakValueDictionary()

    def finish(self, copies):
        for copy in copies:
            if copy in self.work.unfinished:
                self.work.unfinished.remove(copy)
                copy()

    def _wait(self, operation):
        self.waits.append(str(operation))
        self.finish(list(self.work.unfinished))

    def pin(self, tensor):
        self.pinned[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    def is_pinned(self, tensor):
        return tensor.untyped_storage().data_ptr() in self.pinned

    @contextmanager
    def on_stream(self, stream):
        before, self.current = self.current, stream
        yield
        self.current = before

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, kind = dict(kwargs or {}), operation.overloadpacket
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        ours = [each for each in tensors if isinstance(each, OnGpu)]
        to_gpu = kwargs["device"].type == "cuda" if kwargs.get("device") else bool(ours)
        if not (ours or to_gpu):
            return operation(*args, **kwargs)
        if operation.has_kernel_for_dispatch_key("CompositeImplicitAutograd"):  # met under inference mode
            with self:
                return operation.decompose(*args, **kwargs)
        for each in ours:
            if each.arriving:
                require(each.arriving[0].awaited >= each.arriving[1], f"{operation} does not wait for an upload.")
                require(hasattr(each, "recorded"), f"The memory that {operation} reads may be given out again.")
        crosses = kind in (aten._to_copy, aten.copy_) and (len(ours) < len(tensors) or not to_gpu)
        if not crosses:
            self._check(operation, args, tensors)

        if kwargs.get("device"):
            kwargs["device"] = CPU
        kwargs.pop("pin_memory", None)
        plain = tree_map(lambda each: each.values_ if isinstance(each, OnGpu) else each, (args, kwargs))
        result = _compute(operation, *plain)
        if crosses and not (kwargs.get("non_blocking") and self._copy_later(plain[0][0], result, to_gpu)):
            self._wait(operation)
        if operation.is_view:
            with torch.inference_mode(args[0].is_inference()):
                return tree_map(OnGpu, result)
        given = {id(each.values_): each for each in ours}
        return tree_map(lambda each: self._placed(each, given), result) if to_gpu else result

    def _placed(self, values, given):
        if not isinstance(values, torch.Tensor) or id(values) in given:
            return given.get(id(values), values)
        if values.nbytes > self.room:
            raise torch.OutOfMemoryError
        tensor = OnGpu(values)
        if self.current is not self.work:
            self.current.written += 1
            tensor.arriving = self.current, self.current.written
        return tensor

    def _copy_later(self, source, result, to_gpu):
        """Until the host waits, an upload's source must stay as it is, and a download holds rubbish."""
        if to_gpu and not self.is_pinned(source):
            return False
        copied = result.clone()
        if to_gpu:
            fault = "Pinned memory was overwritten while it was being uploaded."
            self.work.unfinished.append(lambda: require(source.to(copied.dtype).equal(copied), fault))
        else:
            result.fill_(torch.nan if result.is_floating_point() else 111)
            self.work.unfinished.append(lambda: result.numpy().__setitem__(..., copied.numpy()))
        return True

    def _check(self, operation, args, tensors):
        kind = operation.overloadpacket
        on_host = [each for each in tensors if not isinstance(each, OnGpu) and each.dim()]
        if kind in INDEXING:
            require(isinstance(args[0], OnGpu), "A host tensor is indexed by a device tensor.")
            if on_host or any(each is not None and each.dtype == torch.bool for each in args[1]):
                self._wait(operation)
        else:
            require(not on_host, f"{operation} mixes devices.")
        if kind in SIZED_BY_VALUES:
            self._wait(operation)
        if kind in PRODUCTS:
            require(len({each.dtype for each in tensors}) == 1, f"{operation} mixes types.")
        if kind in FUSED_STEPS:  # the kernel walks memory in order
            for alike in zip(*(each for each in args[:4] if isinstance(each, list) and each), strict=True):
                require(
                    len({(t.dtype, t.values_.squeeze().stride()) for t in alike}) == 1, f"{operation} mixes layouts."
                )


def _compute(operation, args, kwargs):
    kind = operation.overloadpacket
    if kind in (aten.cudnn_convolution_relu, aten.cudnn_convolution_add_relu):
        images, weight, *shortcut, bias, stride, padding, dilation, groups = args
        require(images.dtype == weight.dtype == bias.dtype != torch.bfloat16, f"{operation} refuses these types.")
        maps = torch.conv2d(images.float(), weight.float(), bias.float(), stride, padding, dilation, groups)
        return (maps + shortcut[0] * shortcut[1] if shortcut else maps).relu().to(images.dtype)
    if kind in PRODUCTS and (dtype := args[0].dtype) in HALVES:  # as tensor cores sum, and quick on any CPU
        wide = operation(*tree_map(lambda each: each.float() if torch.is_tensor(each) else each, args), **kwargs)
        return tree_map(lambda each: each if each is None else each.to(dtype), wide)
    return operation(*args, **kwargs)


def _gradients(loss):
    """Each leaf's, by torch's own backward nodes. The engine that usually calls them needs the driver."""
    waiting, leaves = {loss.grad_fn: {loss.output_nr: torch.ones_like(loss)}}, {}
    with torch.no_grad():
        while waiting:
            node = max(waiting, key=lambda each: (not hasattr(each, "variable"), each._sequence_nr()))
            given = waiting.pop(node)
            if hasattr(node, "variable"):
                leaves[node.variable] = node, given[0]
                continue
            found = node(*map(given.get, range(len(node._input_metadata))))
            for (target, slot), gradient in zip(node.next_functions, tree_leaves(found), strict=True):
                if target is not None and gradient is not None:
                    wanted, sums = target._input_metadata[slot], waiting.setdefault(target, {})
                    gradient = gradient.sum_to_size(wanted.shape).to(wanted.dtype)
                    sums[slot] = sums[slot] + gradient if slot in sums else gradient
    return leaves


def _backward(loss):
    for accumulate, gradient in _gradients(loss).values():
        with torch.no_grad():
            accumulate(gradient)


@contextmanager
def pretend_gpu():
    gpu, empty = PretendGpu(), torch.empty

    def empty_or_pinned(*args, pin_memory=False, **options):
        return gpu.pin(empty(*args, **options)) if pin_memory else empty(*args, **options)

    def drawing(draw):
        def checked(*args, **options):
            given = [each for each in (*args, *options.values()) if isinstance(each, torch._C.Generator)]
            result = draw(*args, **options)
            require(all(getattr(g, "on_gpu", False) == result.is_cuda for g in given), "A generator's device is wrong.")
            return result

        return checked

    stand_ins = {
        "cuda._lazy_init": lambda: None,
        "cuda.is_available": lambda: True,
        "cuda.current_device": lambda: 0,
        "cuda.device_count": lambda: 1,
        "cuda.get_device_name": lambda device=None: "Pretend GPU",
        "cuda.get_device_capability": lambda device=None: (9, 0),
        "cuda.is_bf16_supported": lambda including_emulation=True: True,
        "cuda.is_current_stream_capturing": lambda: False,
        "cuda.mem_get_info": lambda device=None: (2**36, 2**36),
        "cuda.synchronize": lambda device=None: gpu._wait("synchronize"),
        "cuda.empty_cache": lambda: None,
        "cuda.current_stream": lambda device=None: gpu.current,
        "cuda.Stream": lambda device=None: Stream(gpu),
        "cuda.stream": gpu.on_stream,
        "backends.cudnn.is_acceptable": lambda tensor: tensor.is_cuda and tensor.dtype != torch.bfloat16,
        "Tensor.pin_memory": lambda tensor: tensor if gpu.is_pinned(tensor) else gpu.pin(tensor.clone()),
        "Tensor.backward": _backward,
        "autograd.grad": lambda loss, leaves: [_gradients(loss)[leaf][1] for leaf in leaves],
        "empty": empty_or_pinned,
        "Generator": Generator,
        "_has_compatible_shallow_copy_type": lambda old, new: old.device == new.device,  # for Module.to
        "randn": drawing(torch.randn),
        "poisson": drawing(torch.poisson),
    }
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(f"torch.{name}", stand_in))
        # The two switches by which torch's own FakeTensorMode does without a driver.
        torch._C._ensureCUDADeviceGuardSet()
        torch._C._set_only_lift_cpu_tensors(True)
        stack.callback(torch._C._set_only_lift_cpu_tensors, False)
        stack.callback(devices._copy_stream.cache_clear)
        stack.enter_context(torch.backends.cudnn.flags(enabled=False))
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        yield stack.enter_context(gpu)
        gpu.finish(list(gpu.work.unfinished))
