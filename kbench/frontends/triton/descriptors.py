"""Triton's tensor descriptors from the host, and what its launcher makes of them."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from kbench.core.arguments import Mapped
from kbench.core.errors import Error
from kbench.core.tensor_maps import ELEMENT_TYPES, SWIZZLES, TensorMap
from kbench.frontends.triton.architectures import HOPPER
from kbench.frontends.triton.driver import targeting

_L2_PROMOTION = 2
"""The 128 bytes that Triton asks of the driver."""


def descriptor_parameters(
    name: str, descriptor: Any, metadata: Mapping[str, Any] | None
) -> Iterator[tuple[str, str, Any]]:
    """The name, type and value of each. Without `metadata`, as below sm_90, there is no tensor map."""
    from triton.backends.nvidia.driver import make_tensordesc_arg

    from kbench.frontends.triton.stand_in import StandInDriver

    made: list[TensorMap] = []
    driver = StandInDriver(HOPPER)
    for function in ("fill_tma_descriptor", "fill_tma_descriptor_tiled"):
        setattr(driver.utils, function, lambda *arguments: made.append(_tiled(arguments)))
    driver.utils.fill_tma_descriptor_im2col = lambda *arguments: made.append(_im2col(arguments))
    without_address = SimpleNamespace(**vars(descriptor) | {"base": SimpleNamespace(data_ptr=lambda: 0)})
    surplus = [None] * (len(inspect.signature(make_tensordesc_arg).parameters) - 2)
    with targeting(driver):
        _, *numbers = make_tensordesc_arg(without_address, metadata, *surplus)
    if made and (problem := made[0].problem()):
        raise Error(f"The driver would refuse the tensor map that Triton makes for {name}: {problem}.")
    yield (name, "tensor map", Mapped(descriptor.base, made[0])) if made else (name, "*", descriptor.base)
    # The shape and the strides come last. Without a map they come first too, and then some flags.
    rank = len(descriptor.shape)
    first = [] if made else ["i64"] * 2 * rank + ["u1"] * (len(numbers) - 4 * rank)
    kinds = first + ["i32"] * rank + ["i64"] * rank
    for position, (kind, number) in enumerate(zip(kinds, numbers, strict=True), 1):
        yield f"{name}.{position}", kind, number


def _tiled(arguments: Sequence[Any]) -> TensorMap:
    """The versions differ in the addresses that come first, and in whether the padding comes last."""
    start = next(place for place, each in enumerate(arguments) if not isinstance(each, int)) - 3
    swizzle, size, element_type, box, shape, strides, *padding = arguments[start:]
    return TensorMap(
        element_type,
        0,
        tuple(shape)[::-1],
        tuple(size * stride for stride in strides)[-2::-1],
        tuple(box)[::-1],
        (1,) * len(box),
        swizzle=swizzle,
        l2_promotion=_L2_PROMOTION,
        fills_with_nan=int(any(padding)),
    )


def _im2col(arguments: Sequence[Any]) -> TensorMap:
    *tiled, lower, upper, steps = arguments
    corners = tuple(zip(lower, upper, strict=True))[::-1]
    return replace(_tiled(tiled), element_strides=tuple(steps)[::-1], corners=corners)


def descriptor_fields(base: Any, map: TensorMap, is_gluon: bool) -> dict[str, Any]:
    """Those of the descriptor that a `kb.tensor_map` stands for. Only in Gluon does its swizzle count."""
    type_name, size = ELEMENT_TYPES[map.element_type]
    if map.interleave or set(map.element_strides) != {1}:
        raise Error("Triton's descriptors have no interleave or element_strides. Leave them out.")
    fields = {
        "base": base,
        "shape": list(map.shape[::-1]),
        "strides": [*(stride // size for stride in map.strides[::-1]), 1],
        "block_shape": map.box[::-1],
    }
    if map.fills_with_nan:
        fields["padding"] = "nan"
    if type_name == "tfloat32":
        fields["round_f32_to_tf32"] = True
    if is_gluon:
        from triton.experimental.gluon.language import NVMMASharedLayout

        fields["layout"] = NVMMASharedLayout(SWIZZLES[map.swizzle] or 0, 8 * size, len(map.box))
    return fields


def descriptor_of(fields: Mapping[str, Any]) -> Any:
    """Gluon's also has a layout. A captured launch keeps that as a named tuple of its fields."""
    fields = {**fields, "block_shape": list(fields["block_shape"])}
    if "layout" not in fields:
        from triton.tools.tensor_descriptor import TensorDescriptor

        return TensorDescriptor(**fields)
    from triton.experimental.gluon.language import NVMMASharedLayout
    from triton.experimental.gluon.nvidia import hopper

    if isinstance(layout := fields["layout"], tuple):
        members = layout._asdict().items()  # type: ignore[attr-defined]
        fields["layout"] = NVMMASharedLayout(**{name: _as_lists(each) for name, each in members})
    return (hopper.TensorDescriptorIm2Col if "element_strides" in fields else hopper.TensorDescriptor)(
        **fields
    )


def _as_lists(value: Any) -> Any:
    return list(map(_as_lists, value)) if isinstance(value, tuple) else value
