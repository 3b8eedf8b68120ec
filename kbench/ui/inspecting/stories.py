"""Explanations and efficiency counts, as the data that their views draw."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from kbench.analysis.efficiency import Efficiency
from kbench.analysis.explain import Explanation
from kbench.analysis.steps import Step
from kbench.core.findings import Origin
from kbench.core.run import Run
from kbench.replay.numbers import brief
from kbench.ui.inspecting.documents import place
from kbench.ui.inspecting.launches import elsewhere, own_position, thread_ids
from kbench.ui.protocol.answers import (
    LineCounts,
    Story,
    TreeNode,
)

LONGEST_PATH = 100
# The widest coalesced access, 16 bytes in each lane, takes 16 sectors.
WASTEFUL: dict[str, Callable[[float], bool]] = {
    "lanes": lambda share: share < 0.5,
    "sectors": lambda n: n > 16,
    "conflicts": lambda n: n >= 1,
}


def story(run: Run, explanation: Explanation, steps: int) -> Story:
    """Includes about `steps` steps of the tree. The view asks for the others as they are opened."""
    return Story(
        verdict=explanation.verdict,
        story=tuple(explanation.story),
        culprit=explanation.culprit,
        tree=branches(run, explanation.steps[:1], steps),
        neighbours=tuple(explanation.neighbours),
        ran=explanation.has_run,
    )


def branches(run: Run, steps: Sequence[Step], budget: int) -> list[TreeNode]:
    """`steps` with the suspicious path down to its cause, and as many more descendants as `budget` allows."""
    nodes = [_node(run, step) for step in steps]
    waiting = deque(zip(steps, nodes, strict=True))
    while waiting:
        step, node = waiting.popleft()
        if budget <= 0 and not (step.suspicious and step.depth - steps[0].depth < LONGEST_PATH):
            break
        node.children = [_node(run, child) for child in step.children]
        budget -= len(step.children)
        pairs = list(zip(step.children, node.children, strict=True))
        lead = int(bool(pairs) and pairs[0][0].suspicious)
        waiting.extendleft(pairs[:lead])
        waiting.extend(pairs[lead:])
    return nodes


def _node(run: Run, step: Step) -> TreeNode:
    has_value = step.value is not None and step.kind != "undefined"
    position = own_position(run, step.launch)
    node = TreeNode(
        kind=step.kind,
        file=step.file,
        line=step.line,
        name=step.name,
        suspicious=step.suspicious,
        note=step.note,
        text=step.text.strip(),
        value=shown_value(step.value) if has_value else None,
        thread=None if position is None else thread_ids(run, position, step.block, step.thread),
    )
    if step.kind != "group" and step.launch is not None:
        node.has_why = True
    if position is None:
        node.elsewhere = elsewhere(run, step)
    if step.kind in ("input", "constant", "undefined"):
        node.children = []
    return node


def shown_value(value: Any) -> str:
    return value if isinstance(value, str) else brief(value).replace("nan", "NaN").replace("inf", "Inf")


def margins(efficiency: Efficiency) -> dict[str, LineCounts]:
    """The counts to show in the source's margin, by "line:file"."""
    counted = {}
    for line in efficiency.lines:
        lanes = line.active_lanes
        sectors = line.sectors_per_request if line.global_requests else None
        conflicts = line.bank_conflicts / line.shared_requests if line.shared_requests else None
        counts = {"lanes": lanes, "sectors": sectors, "conflicts": conflicts}
        wasteful = [name for name, count in counts.items() if count is not None and WASTEFUL[name](count)]
        counted[place(Origin(line.file, line.line))] = LineCounts(lanes, sectors, conflicts, wasteful)
    return counted
