import math
from dataclasses import replace
from functools import cache

from kbench.compiler.dtypes import FLOAT32, FLOATS, HALVES, DType
from kbench.compiler.graph.nodes import LEAVES, REDUCTIONS, VIEWS, Graph, Node
from kbench.compiler.lowering.elements import is_plain_view
from kbench.compiler.passes.simplify_graph import simplify_graph

MIN_DEPTH = 8
MIN_RESULTS = 128
"""A smaller product would leave most of the smallest tile empty."""
MAX_HEAD = 256
"""The longest query that a block can keep in shared memory beside its keys and values."""
MAX_SCORE_OPERATIONS = 64


def find_contractions(graph: Graph) -> Graph:
    """Mark the matrix products that go to the tensor cores, and join `softmax(q @ k.T) @ v` into one node.

    A marked product's operands are rounded to the type in its `detail`, as NumPy rounds them.
    """
    if not graph.options.tensor_cores:
        return graph
    marked = graph.rewritten(lambda node: _marked(node, graph.options.tf32))
    joined = simplify_graph(marked).rewritten(lambda node: _as_attention(node) or node)
    return joined if any(node.on_tensor_cores for node in joined.nodes) else graph


def _marked(node: Node, tf32: bool) -> Node:
    if node.op == "sum" and node.args[0].op == "multiply":
        return _sum_as_product(node, tf32) or node
    if node.op != "matmul" or (dtype := _operand_type(node, tf32)) is None:
        return node
    return replace(node, detail=dtype.name)


def _operand_type(product: Node, tf32: bool) -> DType | None:
    rows, columns = product.shape[-2:]
    if min(rows, columns) < 2 or product.size == 0 or rows * columns < MIN_RESULTS:
        return None
    if product.args[0].shape[-1] < MIN_DEPTH or product.dtype not in (*HALVES, FLOAT32):
        return None
    left, right = map(_exact_type, product.args)
    return left if left == right and left in HALVES else FLOAT32 if tf32 else None


def _exact_type(node: Node) -> DType:
    """The 16-bit type that it was widened from, or else its own. NumPy widens bfloat16 for every product."""
    source = node.viewed()
    is_widened = source.op == "cast" and source.dtype == FLOAT32 and source.args[0].dtype in HALVES
    return source.args[0].dtype if is_widened else node.dtype


def _sum_as_product(total: Node, tf32: bool) -> Node | None:
    """A sum of products in which each factor has an axis of its own, as `einsum` and `tensordot` write it."""
    shape, summed = total.args[0].shape, list(total.detail)
    left, right = (
        _view("reshape", arg, (1,) * (len(shape) - len(arg.shape)) + arg.shape) for arg in total.args[0].args
    )
    kept = [axis for axis, extent in enumerate(shape) if axis not in summed and extent > 1]
    rows, columns = ([axis for axis in kept if other.shape[axis] == 1] for other in (right, left))
    if not rows or not columns or any(left.shape[axis] != right.shape[axis] for axis in summed):
        return None
    if rows[-1] > columns[-1]:
        left, right, rows, columns = right, left, columns, rows
    row, column, depth = rows[-1], columns[-1], math.prod(shape[axis] for axis in summed)
    batch = [axis for axis in kept if axis not in (row, column)]

    def matrices(factor: Node, last: list[int], sides: tuple[int, int]) -> Node:
        units = [axis for axis in range(len(shape)) if axis not in batch + last]
        ordered = _transposed(factor, batch + units + last)
        view = _view("reshape", ordered, (*ordered.shape[: len(batch)], *sides))
        return view.viewed() if is_plain_view(view) else view

    args = (
        matrices(left, [row, *summed], (shape[row], depth)),
        matrices(right, [*summed, column], (depth, shape[column])),
    )
    order = [*batch, row, column]
    product = replace(total, op="matmul", shape=tuple(shape[axis] for axis in order), args=args, detail=None)
    if not (product := _marked(product, tf32)).on_tensor_cores:
        return None
    return _view("reshape", _transposed(product, [order.index(axis) for axis in kept]), total.shape)


def _view(op: str, node: Node, shape: tuple[int, ...], detail: object = None) -> Node:
    return Node(op, node.dtype, shape, (node,), detail, origin=node.origin)


def _transposed(node: Node, order: list[int]) -> Node:
    shape = tuple(node.shape[axis] for axis in order)
    return node if order == sorted(order) else _view("transpose", node, shape, tuple(order))


def _as_attention(node: Node) -> Node | None:
    """Either the weights or their product with the values may be divided by their sum."""
    if node.op == "matmul" and (weights := _uncast(node.args[0])).op == "divide":
        product, (powers, total) = node, weights.args
    elif node.op == "divide" and (product := _uncast(node.args[0])).op == "matmul":
        powers, total = product.args[0], node.args[1]
    else:
        return None
    powers, dtype = _uncast(powers), _exact_type(product.args[1])
    if dtype not in HALVES or powers.op != "exp" or node.shape[-1] == 1 or node.shape != product.shape:
        return None
    shifted = _uncast(powers.args[0])
    if not _is_along_rows(total, "sum", powers) or shifted.op != "subtract":
        return None
    scores, peak = shifted.args
    if not _is_along_rows(peak, "max", scores) or scores.shape[:-1] != node.shape[:-1]:
        return None
    if math.prod(scores.shape[-2:]) < MIN_RESULTS:
        return None
    if scores.dtype.itemsize > FLOAT32.itemsize or not (own := _own_scores(scores, dtype)):
        return None
    attention = replace(
        product, op="attention", args=(own, product.args[1]), detail=dtype.name, name=node.name
    )
    return attention.cast(node.dtype)


def _uncast(node: Node) -> Node:
    while node.op == "cast" and node.args[0].dtype in FLOATS:
        node = node.args[0]
    return node


def _is_along_rows(node: Node, op: str, source: Node) -> bool:
    node = _uncast(node)
    return (
        node.op == op and node.detail == (len(source.shape) - 1,) and _uncast(node.args[0]) is _uncast(source)
    )


def _own_scores(scores: Node, dtype: DType) -> Node | None:
    """A copy of the elementwise work from one product to `scores`, which nothing else can ask to store."""
    products: list[Node] = []

    @cache
    def copied(node: Node) -> tuple[Node, int]:
        """The copy, and how many operations lead to it from the product."""
        if node.op == "matmul" and node.shape == scores.shape and set(map(_exact_type, node.args)) == {dtype}:
            products.append(node)
            return replace(node, op="scores", detail=dtype.name), 1
        if node.shape != scores.shape or node.op in (
            *LEAVES,
            *VIEWS,
            *REDUCTIONS,
            "gather",
            "place",
            "scatter_add",
        ):
            return node, 0
        args, counts = zip(*map(copied, node.args), strict=True)
        return (replace(node, args=args), 1 + sum(counts)) if any(counts) else (node, 0)

    own, count = copied(scores)
    fits = (
        len(products) == 1
        and MIN_DEPTH <= products[0].args[0].shape[-1] <= MAX_HEAD
        and count <= MAX_SCORE_OPERATIONS
    )
    return own if fits else None
