"""Tells the device what each of PyTorch's own ops allocates, reads and writes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kbench.capturing.device import device
from kbench.capturing.pytorch.tensors import tensor_of

_ALLOCATING = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
_OVERWRITING = {"fill_", "zero_", "normal_", "uniform_", "random_", "bernoulli_", "_foreach_zero_"}
_WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}

EXTENSION_OPS: set[str] = set()
"""The ops whose CUDA kernels come from an extension that was built to take CPU tensors."""

Arguments = Mapping[str, Any]
Copies = Iterable[tuple[Any, Any]]


@dataclass(frozen=True, slots=True)
class Signature:
    """What an op's schema says about it."""

    name: str
    """Without namespace and overload: "add_"."""
    parameters: tuple[str, ...]
    tensors: tuple[str, ...]
    """The parameters that take one tensor."""
    written: frozenset[str]
    unread: frozenset[str]
    """The tensors whose values the op does not look at."""
    touches_elements: bool

    @property
    def allocates(self) -> bool:
        return self.name in _ALLOCATING

    def bind(self, args: Sequence[Any], kwargs: Arguments) -> dict[str, Any]:
        return {**dict(zip(self.parameters, args, strict=False)), **kwargs}


@cache
def signature_of(op: Any) -> Signature:
    name, parameters = op.overloadpacket.__name__, op._schema.arguments
    written = [each for each in parameters if each.alias_info and each.alias_info.is_write]
    if op is torch.ops.aten.native_batch_norm.default:  # Its schema does not say so.
        written = [each for each in parameters if each.name.startswith("running_")]
    unread = {each.name for each in written if each.kwarg_only}
    if name in _OVERWRITING or name.endswith("_like") or name.startswith(("new_", "_new_")):
        unread.add("self")
    return Signature(
        name,
        tuple(each.name for each in parameters),
        tuple(each.name for each in parameters if isinstance(each.type, torch.TensorType)),
        frozenset(each.name for each in written),
        frozenset(unread),
        touches_elements=not op.is_view and torch.Tag.inplace_view not in op.tags,
    )


def tensors_in(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def note_op(op: Any, arguments: Arguments, result: Any, stream: int) -> None:
    """Log an op that has just run on `stream`."""
    signature = signature_of(op)
    name = str(op.overloadpacket)
    if copies := _COPIES.get(signature.name):
        for target, source in copies(arguments, result):
            if target.numel():
                writes, reads = [tensor_of(target)], [tensor_of(source.expand(target.shape))]
                device().note(name, writes, reads, is_copy=True, stream=stream)
    elif signature.name == "sum" and arguments["self"].numel():
        writes, reads = [tensor_of(_with_kept_axes(arguments, result))], [tensor_of(arguments["self"])]
        device().note(name, writes, reads, is_sum=True, stream=stream)
    else:
        given = {each.untyped_storage().data_ptr() for each in tensors_in(list(arguments.values()))}
        made = [each for each in tensors_in(result) if each.untyped_storage().data_ptr() not in given]
        if made or signature.written or not tensors_in(result):  # Otherwise it only made views.
            written = tensors_in([arguments.get(each) for each in signature.written]) + made
            read = tensors_in([value for each, value in arguments.items() if each not in signature.unread])
            device().note(name, _described(written), _described(read), stream=stream)
    if _makes_host_wait(op, arguments, result):
        device().streams.synchronize(stream)
    elif _copies_in_background(op, arguments, result):
        device().note_host_access()


def _described(tensors: Iterable[Any]) -> list[Any]:
    return [tensor_of(each) for each in tensors if each.numel()]


def _makes_host_wait(op: Any, arguments: Arguments, result: Any) -> bool:
    if signature_of(op).name in ("copy_", "_to_copy"):
        source = arguments.get("src", arguments["self"])
        # Even when asked not to block, CUDA finishes a copy into memory that is not pinned.
        is_pageable = "src" in arguments and source.is_cuda and result.is_cpu and not result.is_pinned()
        return source.device != result.device and (is_pageable or not arguments.get("non_blocking"))
    if signature_of(op).name == "index":  # Only a mask makes the result's shape depend on values.
        return any(each.dtype in (torch.bool, torch.uint8) for each in tensors_in(arguments["indices"]))
    return not _WAITING_TAGS.isdisjoint(op.tags)


def _copies_in_background(op: Any, arguments: Arguments, result: Any) -> bool:
    """Ask only of an op that the host does not wait for. A copy from ordinary memory is staged at once."""
    if signature_of(op).name not in ("copy_", "_to_copy"):
        return False
    source = arguments.get("src", arguments["self"])
    return bool(source.device != result.device and (result.is_cpu or source.is_pinned()))


def _with_kept_axes(arguments: Arguments, result: Any) -> Any:
    """A sum as it would be with `keepdim=True`."""
    shape = arguments["self"].shape
    axes = [axis % max(len(shape), 1) for axis in arguments.get("dim") or range(len(shape))]
    return result.view([1 if axis in axes else extent for axis, extent in enumerate(shape)])


def _pieces_of_cat(arguments: Arguments, result: Any) -> Iterator[tuple[Any, Any]]:
    axis, start = arguments.get("dim", 0), 0
    for piece in arguments["tensors"]:
        if piece.numel():
            yield result.narrow(axis, start, piece.shape[axis]), piece
            start += piece.shape[axis]


_COPIES: dict[str, Callable[[Arguments, Any], Copies]] = {
    "clone": lambda arguments, result: [(result, arguments["self"])],
    "_to_copy": lambda arguments, result: [(result, arguments["self"])],
    "copy_": lambda arguments, result: [(result, arguments["src"])],
    "_foreach_copy_": lambda arguments, _: zip(arguments["self"], arguments["src"], strict=True),
    "cat": _pieces_of_cat,
    "stack": lambda arguments, result: zip(
        result.unbind(arguments.get("dim", 0)), arguments["tensors"], strict=True
    ),
}
"""The ops that move elements as they are, so that a history can follow them: each target with its source."""


class Observer(TorchDispatchMode):  # type: ignore[misc]
    """While entered, logs the ops on tensors of one type of device, also those of backward passes."""

    supports_higher_order_operators = True

    def __init__(self, device_type: str, current_stream: Callable[[], int]) -> None:
        super().__init__()
        self._device_type = device_type
        self._current_stream = current_stream

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Without this, `torch.compile` would leave its function uncompiled."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """The base class would import the compiler, which takes seconds, only to keep it out of this mode."""
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if set(types) - {torch.Tensor} and isinstance(op, torch._ops.OpOverload):
            return NotImplemented  # A subclass unwraps its tensors, and the ops on those come back here.
        if key := _key_of_users_kernel(op):
            with self:  # The ops that it calls are watched, and its launches speak for themselves.
                return op.redispatch(torch._C.DispatchKeySet(key), *args, **(kwargs or {}))
        result = op(*args, **(kwargs or {}))
        if isinstance(op, torch._ops.OpOverload) and signature_of(op).touches_elements:
            with torch._C.DisableTorchFunction():
                self._observe(op, signature_of(op).bind(args, kwargs or {}), result)
        return result

    def _observe(self, op: Any, arguments: Arguments, result: Any) -> None:
        tensors = tensors_in([*arguments.values(), result])
        devices = {each.device.type for each in tensors}
        if self._device_type not in devices or not devices <= {self._device_type, "cpu"}:
            return
        if not signature_of(op).allocates:
            if all(map(_is_plain, tensors)):
                note_op(op, arguments, result, self._current_stream())
        elif _is_plain(result) and "out" not in arguments and (storage := result.untyped_storage()).nbytes():
            name, is_set = f"torch.{signature_of(op).name}", result.device.type != self._device_type
            address, stream = storage.data_ptr(), self._current_stream()
            device().adopt(address, storage.nbytes(), name, is_set=is_set, owner=storage, stream=stream)


def _key_of_users_kernel(op: Any) -> Any:
    """For a custom op that may launch kernels, the dispatch key under which a GPU would find it."""
    if not isinstance(op, torch._ops.OpOverload) or op.namespace == "aten":
        return None
    name = op.name().replace("::", "/")
    is_python = any(f"{name}/{key}" in torch.library._impls for key in ("CUDA", "CompositeExplicitAutograd"))
    return torch._C.DispatchKey.CUDA if is_python or op.name() in EXTENSION_OPS else None


def _is_plain(tensor: Any) -> bool:
    """Whether the tensor is elements in memory, as a kernel could be given."""
    is_special = tensor.is_meta or tensor.is_nested or tensor.is_quantized or tensor._is_zerotensor()
    return (
        tensor.layout == torch.strided and not is_special and not torch._C._dispatch_keys(tensor).has(_PYTHON)
    )


_PYTHON = torch._C.DispatchKey.Python
