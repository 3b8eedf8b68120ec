"""Registers a CUDA kernel, written in Python, for each of PyTorch's own ops."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from kbench.capturing.pytorch.operations import signature_of
from kbench.capturing.pytorch.queries import refusing
from kbench.capturing.pytorch.stand_in import composites, storage
from kbench.capturing.pytorch.stand_in.backend import is_pinned
from kbench.capturing.pytorch.stand_in.on_host import run_on_host

_Key = torch._C.DispatchKey
_ALREADY_APPLIED = torch._C.DispatchKeySet(_Key.ADInplaceOrView)
for _key in (_Key.AutogradFunctionality, _Key.AutogradOther, _Key.AutocastCPU, _Key.AutocastCUDA):
    _ALREADY_APPLIED |= torch._C.DispatchKeySet(_key)

_NO_ELEMENTS = """_unsafe_view unsafe_split unsafe_split_with_sizes lift is_set_to is_same_size resize_as_
    _has_same_storage_numel _assert_tensor_metadata _resize_output_ _pin_memory is_pinned dense_dim sparse_dim
    set_ as_strided_ detach_ squeeze_ t_ transpose_ unsqueeze_"""
"""Like the views, these look only at where tensors lie, and do so in the same way on any device."""
_NO_CPU_KERNEL = "PyTorch has no CPU kernel that could stand in for it. Use another op, or a GPU."
_MAKE_SPARSE = (
    "empty.memory_format",
    "_sparse_coo_tensor_with_dims",
    "_sparse_coo_tensor_with_dims_and_tensors",
)


@cache
def install_kernels() -> Any:
    """Returns the registrations, which last as long as the cache holds them."""
    library = torch._C._dispatch_library("IMPL", "aten", "")  # torch.library would look up all 3,000 ops.
    for_any_device = _ops_with("CompositeExplicitAutograd")
    for_any_device |= _ops_with("CompositeExplicitAutogradNonFunctional")
    for_cpu, for_cuda = _ops_with("CPU"), _ops_with("CUDA")
    decomposed = _ops_with("CompositeImplicitAutograd") - for_cuda
    no_elements = set(_NO_ELEMENTS.split())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The CUDA build warns that its kernels are being replaced.
        for name in (_ops_with("Autograd") | for_any_device | for_cpu | for_cuda) - decomposed:
            if name in _SPECIAL:
                library.impl(name, "CUDA", _SPECIAL[name])
            elif name.partition(".")[0] in no_elements or _is_view(name):
                if name in for_cpu:
                    library.impl(name, "CUDA", partial(_with_cpu_kernel, name))
            elif name in for_cpu or name in for_any_device:
                library.impl(name, "CUDA", partial(kernel, name))
            else:
                library.impl(name, "CUDA", refusing(f"PyTorch's op aten.{name}", _NO_CPU_KERNEL))
        for name in _MAKE_SPARSE:
            for key in ("SparseCUDA", "SparseCsrCUDA"):
                library.impl(name, key, refusing("a sparse CUDA tensor", "Use a dense one, or a GPU."))
        library.impl("is_pinned", "CPU", lambda tensor, *_: is_pinned(tensor.untyped_storage()))
        for name, composite in composites.REPLACEMENTS.items():
            for key in ("AutogradCUDA", "CUDA"):
                library.impl(name, key, composite)
    return library


def kernel(name: str, /, *args: Any, **kwargs: Any) -> Any:
    op = _op(name)
    with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(_ALREADY_APPLIED):
        return run_on_host(op, signature_of(op).bind(args, kwargs))


def _with_cpu_kernel(name: str, /, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():
        return _op(name).redispatch(storage.CPU_KERNEL, *args, **kwargs)


def _ops_with(key: str) -> set[str]:
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


def _is_view(name: str) -> bool:
    base, _, overload = name.partition(".")
    arguments = torch._C._get_schema(f"aten::{base}", overload).arguments
    return bool(arguments and arguments[0].alias_info and not arguments[0].alias_info.is_write)


@cache
def _op(name: str) -> Any:
    base, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, base), overload or "default")


def _product_with_out_dtype(name: str, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    """Only CUDA has this overload of the matrix products."""
    *matrices, out_dtype = args
    product = kernel(name, *(each.float() for each in matrices), **kwargs).to(out_dtype)
    return product if out is None else out.resize_(product.shape).copy_(product)


_SPECIAL: dict[str, Callable[..., Any]] = {
    "record_stream": storage.record_stream,
    "set_": lambda tensor: tensor.set_(storage.new_storage(0, "set_"), 0, (0,), (1,)),
    "_efficientzerotensor": partial(kernel, "zeros"),
    "_lazy_clone": partial(kernel, "clone"),
    **{
        f"{name}.{overload}": partial(_product_with_out_dtype, name)
        for name in ("mm", "bmm", "addmm", "baddbmm")
        for overload in ("dtype", "dtype_out")
    },
    **{
        f"_use_{library}_ctc_loss{overload}": lambda *_: False
        for library in ("cudnn", "miopen")
        for overload in ("", ".Tensor")
    },
}
