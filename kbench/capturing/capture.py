"""`kb.capture`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Literal

from kbench.capturing.device import device, using
from kbench.capturing.gpu.presence import has_gpu, hiding_gpus
from kbench.capturing.options import MEMORY, SECONDS, Options, kernel_patterns, launch_numbers
from kbench.capturing.recording import Recording
from kbench.capturing.ways_in import ASSERTIONS, EMULATED, ON_GPU, enter_all
from kbench.core.errors import Error
from kbench.core.platforms import require_linux
from kbench.core.program import Program
from kbench.frontends.triton.architectures import named_architecture


def capture(
    *,
    kernels: str | Iterable[str] | None = None,
    launches: int | Iterable[int] | None = None,
    memory: int = MEMORY,
    seconds: float = SECONDS,
    autotune: Literal["first", "all"] = "first",
    backend: Literal["emulator", "cuda"] | None = None,
    budget: int | None = None,
    arch: Literal["sm_80", "sm_90"] | None = None,
) -> AbstractContextManager[Program]:
    """Check every kernel that is launched within a `with` block.

    What it gives has `.runs`, one for each launch, `.findings`, `.ok` and `.assert_ok()`. `kernels` (names or
    patterns) and `launches` (numbers from 0) choose which launches to check. The runs keep at most `memory`
    bytes of arrays, and the emulator takes at most `seconds`. `autotune="all"` checks each of a Triton
    kernel's configurations. The program runs on a GPU if there is one, unless `backend` says otherwise.
    `arch` is what Triton's kernels are checked as, and without a GPU what the program is told that it has.
    """
    if autotune not in ("first", "all"):
        raise Error(f'autotune is {autotune!r}. Pass "first" or "all".')
    options = Options(
        kernels=kernel_patterns(kernels),
        launches=launch_numbers(launches),
        memory=memory,
        seconds=seconds,
        autotune_all=autotune == "all",
        backend=backend,
        budget=budget,
        architecture=named_architecture(arch),
    )
    return capturing(Program(), options)


@contextmanager
def capturing(program: Program, options: Options, owns_process: bool = False) -> Iterator[Program]:
    """`owns_process` allows patches that cannot be undone. Within another capture, the outer hooks serve."""
    require_linux()
    is_outermost = not device().recordings
    if not is_outermost and options.backend not in (None, device().backend):
        raise Error(
            f'This capture lies within one whose backend is "{device().backend}". Leave out backend=.'
        )
    with ExitStack() as stack:
        ways_in = _choose_device(options, stack, owns_process) if is_outermost else None
        stack.enter_context(device().recording_into(Recording(program, options)))
        if ways_in is not None:
            enter_all(ways_in, stack, owns_process)
            enter_all(ASSERTIONS, stack, owns_process)
        yield program
    if program.runs and not is_outermost:
        device().unchecked(
            "the launches within kb.check or an inner kb.capture, whose results go to their caller."
        )


def _choose_device(options: Options, stack: ExitStack, owns_process: bool) -> Mapping[str, str]:
    """Gives the ways in that go with it."""
    if options.backend != "emulator" and has_gpu():
        from kbench.capturing.gpu.device import gpu_device  # Loads CUDA's bindings.

        stack.enter_context(using(gpu_device()))
        return ON_GPU
    if options.backend == "cuda":
        raise Error(
            'The backend "cuda" found no GPU. Check NVIDIA\'s driver and CUDA_VISIBLE_DEVICES, or choose '
            'the backend "emulator".'
        )
    if owns_process and has_gpu():
        stack.enter_context(hiding_gpus())
    return EMULATED
