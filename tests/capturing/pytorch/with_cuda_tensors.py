"""Tests that need PyTorch patched for good. test_stand_in.py runs them in a process of their own."""

import copy
import io
import pickle
import struct
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import kbench as kb
from kbench.capturing.capture import capturing
from kbench.capturing.options import Options
from kbench.core.program import Program
from tests.capturing.pytorch.kernels import Double, double


@pytest.fixture(autouse=True)
def program():
    with capturing(Program(), Options(backend="emulator"), owns_process=True) as program:
        torch.manual_seed(0)
        yield program


def this_line():
    return sys._getframe(1).f_lineno


def test_tensors_move_print_and_convert():
    host = torch.arange(6.0).reshape(2, 3)
    x = host.cuda()
    assert x.is_cuda and x.device == torch.device("cuda", 0) and x.data_ptr() % 256 == 0
    assert x.to("cuda") is x and x.t().cpu().stride() == (1, 3) and torch.equal(x.t().cpu(), host.t())
    assert (x.sum().item(), x[1].tolist(), bool(x.max() > 4)) == (15.0, [3.0, 4.0, 5.0], True)
    assert repr(x[0]) == "tensor([0., 1., 2.], device='cuda:0')"
    assert x.type() == "torch.cuda.FloatTensor" and torch.zeros_like(x, device="cpu").is_cpu
    assert torch.zeros_like(host, device="cuda").is_cuda and x.to("meta").is_meta
    assert torch.cuda.IntTensor([1, 2]).tolist() == [1, 2] and torch.cuda.IntTensor(2, 3).shape == (2, 3)
    assert isinstance(host.type(torch.cuda.HalfTensor), torch.cuda.HalfTensor)
    with pytest.raises(TypeError, match="cuda"):
        x.numpy()
    torch.set_default_device("cuda")
    try:
        assert torch.ones(2).is_cuda and torch.tensor([1]).is_cuda and nn.Linear(2, 2)(x[:, :2]).is_cuda
    finally:
        torch.set_default_device(None)
    with torch.inference_mode():
        assert (x + 1).is_inference()
    assert not (x + 1).is_inference()


def test_views_outs_and_resizes_behave_as_on_the_cpu():
    def steps(device):
        x = torch.arange(12.0, device=device).reshape(3, 4)
        x[:, 1].mul_(2)
        x.t()[0] = -1
        x[x > 9] = 7
        x[torch.tensor([0, 1]), torch.tensor([3, 3])] += 100
        out = torch.empty(0, device=device)
        torch.add(x, torch.tensor(1.0), out=out)
        grown = torch.ones(2, device=device).resize_(5)
        grown[2:] = 3
        z = torch.complex(x, out).conj()
        return x, out, grown, z @ z.mH, x.nonzero(), x.sort(1).indices, 2 - x, x % 3, x.unsqueeze_(0)

    assert_close(steps("cuda"), steps("cpu"), check_device=False, check_stride=True)


@pytest.mark.parametrize(
    "mix", [torch.add, torch.matmul, lambda x, h: torch.cat([x, h]), lambda x, h: h[x.long()]]
)
def test_devices_do_not_mix(mix):
    with pytest.raises(RuntimeError, match="same device"):
        mix(torch.ones(2, device="cuda"), torch.ones(2))


def test_queries_describe_one_gpu():
    assert torch.cuda.is_available() and torch.cuda.is_bf16_supported() and torch.version.cuda
    assert (torch.cuda.device_count(), torch.cuda.get_device_capability()) == (1, (8, 0))
    assert torch.cuda.get_device_properties("cuda").multi_processor_count == 132
    assert torch.accelerator.current_accelerator().type == "cuda" and torch.accelerator.is_available()
    assert torch.accelerator.current_device_index() == torch.cuda.current_device() == 0
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with torch.cuda.device(0), torch.cuda.nvtx.range("step"):
        torch.empty(1024, device="cuda")
    torch.cuda.empty_cache()
    torch.accelerator.synchronize()
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (before, before + 4096)
    for second_gpu in (lambda: torch.ones(1, device="cuda:1"), lambda: torch.cuda.set_device(1)):
        with pytest.raises(RuntimeError, match="invalid device ordinal"):
            second_gpu()


def test_the_host_and_the_device_draw_their_own_numbers():
    first, on_host = torch.randn(8, device="cuda"), torch.randn(8)
    torch.manual_seed(0)
    assert torch.equal(torch.randn(8), on_host) and torch.equal(torch.randn(8, device="cuda"), first)
    assert not torch.equal(first.cpu(), on_host) and torch.cuda.initial_seed() == 0
    state, dropped = torch.cuda.get_rng_state(), F.dropout(first)
    torch.cuda.set_rng_state(state)
    assert torch.equal(F.dropout(first), dropped)
    generator = torch.Generator(device="cuda").manual_seed(0)
    assert generator.device.type == "cuda" and isinstance(torch.default_generator, torch.Generator)
    assert torch.equal(torch.randn(8, device="cuda", generator=generator), first)
    assert copy.deepcopy(generator).get_state().view(torch.int64).tolist() == [0, 4]  # Seed and offset.
    with pytest.raises(RuntimeError, match="generator"):
        torch.randn(8, device="cuda", generator=torch.Generator())


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.recur = nn.Embedding(9, 8), nn.LSTM(8, 8, batch_first=True)
        self.mix = nn.Sequential(nn.Conv1d(5, 5, 3, padding=1, groups=5), nn.BatchNorm1d(5), nn.RMSNorm(8))
        self.block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)

    def forward(self, tokens):
        hidden = self.block(self.mix(self.recur(self.embed(tokens))[0]))
        return F.cross_entropy(hidden.flatten(0, 1), tokens.flatten() % 8)


@pytest.mark.parametrize("how", [{}, {"fused": True}])
def test_training_gives_the_cpus_weights(how):
    def train(model, tokens):
        optimizer = torch.optim.AdamW(model.parameters(), eps=1e-3, **how)
        for _ in range(2):
            optimizer.zero_grad()
            model(tokens).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
        return model.state_dict()

    model, tokens = Model(), torch.randint(9, (3, 5))
    assert_close(train(copy.deepcopy(model).cuda(), tokens.cuda()), train(model, tokens), check_device=False)


def test_autocast_and_the_scaler():
    model, x = Model().cuda(), torch.randint(9, (3, 5), device="cuda")
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler(init_scale=2.0**30)
    before = copy.deepcopy(model.embed.weight)
    with torch.autocast("cuda"):
        product = before @ before.t()
        assert (product.dtype, product.softmax(0).dtype) == (torch.float16, torch.float32)
        loss = model(x)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 2.0**29 and torch.equal(model.embed.weight, before)  # It overflowed.


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_ops_round_once(dtype):
    def results(x, weight, dy):
        x, weight = x.requires_grad_(), weight.requires_grad_()
        normed = F.layer_norm(x, [8], weight)
        rows = F.embedding(torch.zeros(len(x), dtype=torch.long, device=x.device), x[:2])
        gradients = torch.autograd.grad(normed, (x, weight), dy) + torch.autograd.grad(rows, x, dy)
        return normed, *gradients, x.t() @ dy, x - 0.3, F.mse_loss(x, dy), x.mean(0), x.cumsum(0)

    inputs = [torch.rand(shape).to(dtype) for shape in ((3000, 8), 8, (3000, 8))]
    got, exact = results(*(each.cuda() for each in inputs)), results(*(each.double() for each in inputs))
    assert {each.dtype for each in got} == {dtype}
    assert_close([each.cpu().double() for each in got], list(exact), rtol=torch.finfo(dtype).eps, atol=1e-4)
    statistics = torch.native_layer_norm(inputs[0].cuda(), [8], None, None, 1e-5)[1:]
    assert {each.dtype for each in statistics} == {torch.float32}
    assert torch.mm(got[0], got[0][:8], out_dtype=torch.float32).dtype == torch.float32


@pytest.mark.parametrize("how", [{"is_causal": True}, {"attn_mask": torch.eye(5) == 0, "scale": 0.2}])
def test_attention(how):
    def attend(device):
        q, k, v = (each.to(device).requires_grad_() for each in inputs)
        given = {name: each.to(device) if torch.is_tensor(each) else each for name, each in how.items()}
        out = F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **given)
        return out, *torch.autograd.grad(out.square().sum(), (q, k, v))

    inputs = [torch.randn(1, heads, 5, 8) for heads in (4, 2, 2)]
    assert_close(attend("cuda"), attend("cpu"), check_device=False)


def test_copies_files_and_pinned_memory():
    x = torch.randn(4, 3, device="cuda")
    file = io.BytesIO()
    torch.save([x, x[1]], file)
    loaded = torch.load(io.BytesIO(file.getvalue()))
    for whole, row in (loaded, copy.deepcopy([x, x[1]])):
        assert torch.equal(whole, x) and whole.data_ptr() != x.data_ptr()
        assert row.is_cuda and row.data_ptr() == whole.data_ptr() + 12
    assert torch.load(io.BytesIO(file.getvalue()), map_location="cpu")[0].is_cpu
    assert torch.equal(pickle.loads(pickle.dumps(x)), x)
    host = x.cpu()
    assert host.pin_memory().is_pinned() and torch.empty(2, pin_memory=True).is_pinned()
    assert not host.is_pinned() and torch.equal(host.pin_memory().cuda(non_blocking=True), x)
    (batch,) = torch.utils.data.DataLoader(host, batch_size=4, pin_memory=True)
    assert batch.is_pinned()


def test_a_fault_in_backward_names_the_allocation(program):
    x = torch.ones(8, device="cuda", requires_grad=True)
    Double.apply(x).sum().backward()
    assert x.grad.tolist() == [2.0] * 8 and program.ok
    (gradient,) = torch.autograd.grad(Double.apply(x, 1).sum(), x)
    double(gradient.half().float(), torch.empty(8, device="cuda"))
    assert [finding.kind for finding in program.findings] == ["uninitialized"]


def test_backward_in_another_thread():
    x = torch.ones(8, device="cuda", requires_grad=True)
    thread = threading.Thread(target=Double.apply(x).sum().backward)
    thread.start()
    thread.join()
    assert x.grad.tolist() == [2.0] * 8


def test_ops_are_logged_with_their_lines(program):
    _, line = torch.ones(2, 3).cuda().t().contiguous().exp(), this_line()
    logged = [(each.name, each.is_copy, each.origin.line) for each in program.operations]
    assert logged == [("aten._to_copy", True, line), ("aten.clone", True, line), ("aten.exp", False, line)]


def test_a_stale_pointer_is_a_use_after_free(program):
    pointer, line = struct.pack("Q", torch.ones(8, device="cuda").data_ptr()), this_line()
    double(pointer, torch.empty(8, device="cuda"))
    (finding,) = program.findings
    assert "freed" in finding.message and f"with_cuda_tensors.py:{line}" in finding.message


def test_cuda_graphs_are_refused(program):
    with pytest.raises(kb.UnsupportedError, match=rf"py:{this_line() + 1}: .* a CUDA graph"):
        torch.cuda.CUDAGraph()
    assert "a CUDA graph" in program.error


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda x: x.to_sparse(), "to_sparse"),
        (lambda x: torch.batch_norm_stats(x, 1e-5), "batch_norm_stats"),
        (lambda x: x.cpu().to_sparse().cuda(), "sparse"),
    ],
)
def test_ops_that_cannot_run_are_refused(call, name):
    with pytest.raises(kb.UnsupportedError, match=name):
        call(torch.ones(2, 2, device="cuda"))


def wait_for_event(side, _):
    event = torch.cuda.Event()
    event.record(side)
    event.wait()


def read_on_host(side, y):
    with side:
        y.sum().item()


@pytest.mark.parametrize(
    "order",
    [
        None,
        lambda side, _: torch.cuda.current_stream().wait_stream(side),
        lambda side, _: side.synchronize(),
        lambda side, _: torch.cuda.synchronize(),
        wait_for_event,
        read_on_host,
    ],
)
def test_streams_race_unless_something_orders_them(program, order):
    x, y, side = torch.ones(8, device="cuda"), torch.empty(8, device="cuda"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side
        double(x, y)
    if order:
        order(side, y)
    y.exp()
    assert [finding.kind for finding in program.findings] == ([] if order else ["race"])


@pytest.mark.parametrize("cure", [None, "record_stream", "wait_stream"])
def test_a_tensor_that_is_freed_while_another_stream_may_use_it_is_named(program, cure):
    x, side = torch.ones(8, device="cuda"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        x.exp()
    if cure == "record_stream":
        x.record_stream(side)
    if cure == "wait_stream":
        torch.cuda.current_stream().wait_stream(side)
    del x
    assert ["missing record_stream" in each for each in program.unchecked] == [True] * (not cure)


def test_a_copy_that_the_host_does_not_wait_for_is_named(program):
    x = torch.ones(8).to("cuda", non_blocking=True)
    assert x.cpu().sum() == 8 and not program.unchecked
    x.to("cpu", non_blocking=True)
    assert "before it touches pinned or managed memory" in program.unchecked[0]


@pytest.mark.parametrize("make_stream", [lambda: torch.cuda.Stream(), torch.Stream])
def test_backward_runs_on_the_stream_of_its_forward(program, make_stream):
    x, side = torch.ones(8, device="cuda", requires_grad=True), make_stream()
    dy, streams = torch.ones_like(x), []
    side.wait_stream(torch.accelerator.current_stream())
    with side:
        y = Double.apply(x.exp())
    y.grad_fn.register_prehook(lambda _: streams.append(torch.cuda.current_stream().stream_id))
    y.backward(dy)
    assert_close(x.grad, 2 * x.exp())
    assert streams == [side.stream_id] and program.ok


def test_compiled_kernels_are_checked(program):
    def swish_sum(x):
        return (x * x.sigmoid()).sum(1)

    pytest.importorskip("triton")
    x = torch.randn(4, 300, device="cuda", requires_grad=True)
    got, expected = torch.compile(swish_sum, mode="reduce-overhead")(x), swish_sum(x)
    assert_close((got, torch.autograd.grad(got.sum(), x)), (expected, torch.autograd.grad(expected.sum(), x)))
    assert len(program.runs) == 2 and program.ok and "CUDA graphs" in program.unchecked[0]
    assert all(run.job.launches[0].origin.file.endswith("with_cuda_tensors.py") for run in program.runs)


def test_a_users_kernel_keeps_its_lines_when_compiled(program):
    triton = pytest.importorskip("triton")
    import triton.language as tl

    @triton.jit
    def shift(x, y):
        tl.store(y + tl.arange(0, 8), tl.load(x + tl.arange(0, 8) + 1))

    line = this_line() - 2
    x = torch.ones(8, device="cuda")
    torch.compile(lambda y: shift[(1,)](x, y), fullgraph=True)(torch.empty_like(x))
    (finding,) = program.findings
    assert (finding.kind, finding.line) == ("out-of-bounds", line) and __file__.endswith(finding.file)
