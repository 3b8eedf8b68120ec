"""Refuse on the emulator what NVIDIA's assembler, or the driver's count of registers, would refuse."""

from collections.abc import Iterator

from kbench.backends.assembler import Assembly, assemble, check_statements, with_target_suffix
from kbench.core.arithmetic import rounded_up
from kbench.core.errors import CompileError, Error, UnsupportedError
from kbench.core.findings import Origin
from kbench.core.job import Job, Launch
from kbench.core.kernel import GpuBuild
from kbench.core.ptx import Ptx
from kbench.ptx.naming import plain_name
from kbench.ptx.parser import parse
from kbench.ptx.syntax import Module, Variable

# A multiprocessor has four partitions, each with its own registers. A warp lives in one of them.
_PARTITIONS = 4
_REGISTERS_PER_PARTITION = 16384
_REGISTER_GRANULE = 8
_MOST_REGISTERS = 255

_ALWAYS_FITS = {"shared": 48 << 10, "const": 64 << 10, "param": 4 << 10}
"""The bytes of each state space that every target has. Above these, only the assembler knows."""


def require_assembled(job: Job) -> tuple[str, ...]:
    """Raise what a GPU's toolchain would. Returns what could not be checked."""
    try:
        for ptx in dict.fromkeys(launch.module.ptx for launch in job.launches):
            assert ptx is not None
            _require_module(job, ptx, [launch for launch in job.launches if launch.module.ptx is ptx])
    except UnsupportedError as reason:
        return (f"whether NVIDIA's assembler takes this kernel and its registers fit, since {reason}.",)
    return ()


def most_threads(registers: int) -> int:
    """The largest block whose registers fit in a multiprocessor."""
    per_warp = 32 * rounded_up(max(registers, 1), _REGISTER_GRANULE)
    return 32 * _PARTITIONS * (_REGISTERS_PER_PARTITION // per_warp)


def _require_module(job: Job, ptx: Ptx, launches: list[Launch]) -> None:
    """A whole optimised build takes longer than a small run, so it is made only where it could be refused."""
    is_by_hand = job.kernel.language == "ptx"
    if not (is_by_hand or _may_exceed_a_limit(parse(ptx), launches) or check_statements(ptx.text).complaints):
        return
    module = launches[0].module
    # A GPU gets the optimised build, which may have dropped what the debug build is refused for.
    build = job.kernel.build_for_gpu(module)
    assembly = assembled(build)
    if assembly.complaints:
        raise assembler_error(module.file, build.ptx, assembly)
    for launch in launches:
        registers = assembly.registers.get(launch.entry)
        if registers is None:
            raise UnsupportedError(f"the assembler gave no count of the registers of {module.name}")
        if launch.thread_count > (most := most_threads(registers)):
            cure = (
                "Lower num_warps or maxnreg."
                if module.dialect.manages_threads
                else f"Use a smaller block, or give the kernel __launch_bounds__({launch.thread_count}) "
                "and no other limit on its registers."
            )
            raise Error(
                f"{module.name}: each thread needs {registers} registers, so a block may have {most:,} "
                f"threads, not {launch.thread_count:,}. A GPU refuses this launch: too many resources "
                f"requested. {cure}"
            )


def assembled(build: GpuBuild) -> Assembly:
    text, options = build.ptx.text, build.assembler_options
    if not build.is_target_ours:
        return assemble(text, options)
    # sm_90a has more instructions than sm_90, and laxer limits. People choose it only when they must.
    assembly = assemble(with_target_suffix(text, ""), options)
    needs_suffix = any(".target" in complaint.text for complaint in assembly.complaints)
    return assemble(with_target_suffix(text, "a"), options) if needs_suffix else assembly


def _may_exceed_a_limit(module: Module, launches: list[Launch]) -> bool:
    if any(launch.thread_count > most_threads(_MOST_REGISTERS) for launch in launches):
        return True
    entries = [function for function in module.functions.values() if function.is_entry]
    # A limit on registers may leave too few for a single instruction.
    if any(entry.directives.keys() & {"maxnreg", "minnctapersm"} for entry in entries):
        return True
    used = dict.fromkeys(_ALWAYS_FITS, 0)
    for variable in _variables(module):
        if variable.space in used:
            used[variable.space] += variable.size + variable.align - 1
    return any(used[space] > size for space, size in _ALWAYS_FITS.items())


def _variables(module: Module) -> Iterator[Variable]:
    yield from module.variables.values()
    for function in module.functions.values():
        yield from function.parameters if function.is_entry else ()
        yield from (variable for variable in function.variables.values() if variable.space != "param")


_CURES = {
    "too much shared data": "Beyond 48 KiB, declare shared memory extern __shared__ and pass shared=, or "
    "compile with -arch=sm_90a.",
    "too much global constant data": "Constants may take 64 KiB in all: move some to a __device__ array.",
    "too much parameter space": "Pass the large parameters through pointers.",
}


def assembler_error(file: str, ptx: Ptx, assembly: Assembly) -> CompileError:
    ptx_line, complaint = assembly.complaints[0]
    for name, function in parse(ptx).functions.items():
        if function.is_entry:
            complaint = complaint.replace(f"'{name}'", f"'{plain_name(name)}'")
    cure = next((cure for words, cure in _CURES.items() if words in complaint), "")
    said = f"NVIDIA's assembler refuses this: {complaint.rstrip('.')}. {cure}".rstrip()
    if ptx_line is None:
        return CompileError(f"{file}: {said}", assembly.log, file)
    origin = _origin(ptx, ptx_line)
    text = ptx.texts.get(origin.file, "")
    shown = "".join(text.split("\n")[origin.line - 1 : origin.line]).strip()[:200]
    return CompileError(f"{origin}: {said}\n    {shown}".rstrip(), assembly.log, origin.file, origin.line)


def _origin(ptx: Ptx, ptx_line: int) -> Origin:
    """The user's own line behind a line of PTX, or else that line itself."""
    for function in parse(ptx).functions.values():
        for instruction in function.body or ():
            location = instruction.location if instruction.ptx_line == ptx_line else None
            while location and location.file not in ptx.user_files:
                location = location.inlined_at
            if location:
                return ptx.origin(location.file, location.line)
    return Origin(ptx.file, ptx_line)
