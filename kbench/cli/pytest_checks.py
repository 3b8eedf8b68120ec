"""Captures each test under `pytest --kbench`, and fails it if its kernels have a finding."""

import hashlib
import re
from collections.abc import Generator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

import kbench
from kbench.capturing.capture import capturing
from kbench.capturing.device import device
from kbench.cli.capture_flags import options_from
from kbench.core.errors import Error
from kbench.core.program import Program
from kbench.core.wording import counted

_LONGEST_NAME = 120
_MOST_UNCHECKED_SHOWN = 20


class Checker:
    NAME = "kbench-checker"

    def __init__(self, config: pytest.Config, flags: Mapping[str, Any]) -> None:
        self._folder: Path = config.invocation_params.dir / flags["kbench_reports"]
        self._told: dict[Program, tuple[int, str | None]] = {}
        """How many findings, and which error, have been reported of the programs that are open."""
        self._launches, self._tests, self._unchecked = 0, 0, dict[str, None]()
        stack = ExitStack()
        config.add_cleanup(stack.close)
        try:
            self._options = options_from(flags, "kbench_")
            # It installs the hooks for all tests, and sees what a module launches as it is imported.
            self._program = stack.enter_context(
                capturing(Program(name="importing"), self._options, owns_process=True)
            )
        except Error as error:
            raise pytest.UsageError(f"kbench: {error}") from None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if problem := self._news(collector.nodeid):
            report.outcome, report.longrepr = (
                "failed",
                "\n".join(map(str, filter(None, [report.longrepr, problem]))),
            )
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        outer = self._program
        try:
            with capturing(Program(name=item.nodeid), self._options) as self._program:
                return (yield)
        finally:
            self._told.pop(self._program, None)
            self._program = outer

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        """A finding becomes the phase's exception, so that xfail treats it as any other failure."""
        problem = self._news(item.nodeid)
        has_failed = call.excinfo is not None and not call.excinfo.errisinstance(pytest.skip.Exception)
        if problem and not has_failed:
            call.excinfo = pytest.CallInfo.from_call(lambda: pytest.fail(problem, False), call.when).excinfo
        report = yield
        if problem and has_failed:
            report.sections.append(("kbench", problem))
        if call.when == "teardown":
            # xdist sends a report's attributes to the main process.
            report.kbench = {"launches": len(self._program.runs), "unchecked": self._program.unchecked}
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if summary := getattr(report, "kbench", None):
            self._launches += summary["launches"]
            self._tests += bool(summary["launches"])
            self._unchecked |= dict.fromkeys(summary["unchecked"])

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("kbench")
        if self._launches:
            launches = f"{self._launches:,} launch{'es' * (self._launches > 1)}"
            terminalreporter.line(f"Checked {launches} in {counted(self._tests, 'test')}.")
        else:
            terminalreporter.line("No test launched a kernel that was checked.", yellow=True)
        for sentence in list(self._unchecked)[:_MOST_UNCHECKED_SHOWN]:
            terminalreporter.line(f"not checked: {sentence}")
        if (more := len(self._unchecked) - _MOST_UNCHECKED_SHOWN) > 0:
            terminalreporter.line(f"not checked: {more:,} more such things.")

    def _news(self, name: str) -> str | None:
        """The summary and the place of the report, if the program has gone wrong since it was last asked."""
        device().settle()
        program = self._program
        state = len(program.findings), program.error
        if self._told.get(program, (0, None)) == state:
            return None
        self._told[program] = state
        if not program.findings:
            return f"kbench: {program}"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            written = f"Report: {kbench.report(program, self._folder / _file_name(name))}"
        except (Error, OSError) as error:
            written = f"The report could not be written: {error}"
        return f"kbench: {program}\n{written}"


def _file_name(test: str) -> str:
    """Two tests may differ only in what a file's name cannot hold."""
    digest = hashlib.sha256(test.encode(errors="replace")).hexdigest()[:8]
    readable = re.sub(r"[^\w.]+", "-", test, flags=re.ASCII).strip("-.")[-_LONGEST_NAME:]
    return f"{readable}-{digest}.html"
