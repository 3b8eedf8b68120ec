"""What the views know of a captured program as a whole."""

from kbench.core.program import Program
from kbench.core.run import Run
from kbench.core.wording import counted
from kbench.ui.inspecting.arrays import differs_from_expected
from kbench.ui.inspecting.launch_list import program_launch_list
from kbench.ui.protocol.launch_list import ProgramFinding, ProgramInfo, Tone

MOST_FINDINGS = 1_000


def shows_a_fault(run: Run) -> bool:
    return bool(run.findings) or differs_from_expected(run)


def opening_position(program: Program) -> int | None:
    """The run with the first fault, or else the last one that has its arrays, which is nearest any stop."""
    runs = program.runs
    faulty = next((position for position, run in enumerate(runs) if run.findings), None)
    if faulty is not None or not runs:
        return faulty
    return max(range(len(runs)), key=lambda position: (not runs[position].is_dropped, position))


def describe_program(program: Program) -> ProgramInfo:
    verdict, tone = _verdict(program)
    runs = program.runs
    positions = {finding: position for position, run in enumerate(runs) for finding in run.findings}
    findings = [
        ProgramFinding(each.kind, each.message, each.file, each.line, each.launch, positions.get(each))
        for each in program.findings[:MOST_FINDINGS]
    ]
    launches = f"{len(program.runs):,} launch{'es' * (len(program.runs) != 1)}"
    return ProgramInfo(
        name=program.name,
        device=program.device,
        verdict=verdict,
        tone=tone,
        tally=f"{launches}, {counted(len(program.findings), 'finding')}",
        error=program.error,
        findings=findings,
        hints=list(program.hints),
        unchecked=list(program.unchecked),
        launches=program_launch_list(program),
        opening=opening_position(program),
    )


def _verdict(program: Program) -> tuple[str, Tone]:
    if not program.ok:
        return "Failed" if program.findings else "Stopped", "bad"
    if not program.runs:
        return "Nothing checked", "hint"
    has_gaps = program.unchecked or any(run.unchecked for run in program.runs)
    return ("Partly checked", "hint") if has_gaps else ("Passed", "good")
