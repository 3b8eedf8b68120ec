"""All that a pass of the emulator finds, in a form that must not depend on how it was run."""

from dataclasses import fields

import numpy as np

from kbench.core.faults import FaultKind
from kbench.emulator.device import crews, emulation, fusing
from kbench.emulator.device.crews import Fork
from kbench.replay.faults import Fault


def fork_at_once(monkeypatch):
    """Make even tiny launches use all threads. The list gets whether each crew finished."""
    outcomes, run = [], Fork.run

    def noted(self, attend):
        outcomes.append(False)
        drivers = run(self, attend)
        outcomes[-1] = True
        return drivers

    monkeypatch.setattr(emulation, "FIRST_SLICE", 10)
    monkeypatch.setattr(crews, "WORK_PER_THREAD", 1)
    monkeypatch.setattr(Fork, "run", noted)
    return outcomes


def set_fusing_costs(monkeypatch, cost):
    for name in ("WORTH_A_LOOK", "LOADING", "COMPILING", "COMPILING_EACH_OP"):
        monkeypatch.setattr(fusing, name, cost)
    fusing.fuser_of.cache_clear()


def results_of(survey):
    names = [field.name for field in fields(Fault) if field.type in (int, FaultKind)]
    turns = survey.dependencies.turns
    writers = [survey.writers(output, ..., None) for output in range(len(survey.outputs))]
    last_turns = [(int(turn), True) for turn in np.linspace(0, len(turns) - 1, min(len(turns), 20))]
    return {
        "values": [output.values.tobytes() for output in survey.outputs],
        "undefined": [(o.unwritten.tobytes(), o.origins.tobytes()) for o in survey.outputs],
        "faults": [[getattr(each, name) for name in names] for each in (*survey.faults, *survey.harmless)],
        "printed": (survey.printed, survey.print_limit),
        "ending": (survey.completed, survey.cutoff, survey.unforeseen, survey.written_inputs),
        "exchanges": {launch: site.number for launch, site in survey.exchanges.items()},
        "turns": turns[["launch", "block"]].tolist(),
        "writers": [[each.tobytes() for each in (w.block, w.thread, w.line, w.launch)] for w in writers],
        "dependencies": [str(survey.dependencies.behind([turn], 0)) for turn in last_turns],
        "profiles": [profile.counts.tobytes() for profile in survey.profiles],
        "seconds": survey.seconds,
    }
