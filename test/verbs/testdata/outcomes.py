"""Runs rdma-core's vendor-neutral tests from ./tests, and writes each one's outcome to outcomes.txt."""

import multiprocessing.process
import unittest
import unittest.mock
from collections.abc import Iterator
from pathlib import Path

from args_parser import parser

VENDORS = ("test_mlx5", "test_efa", "test_cuda")
# The timestamp tests are filed under mlx5. The others there need libmlx5's own clock, or raw packet QPs.
NEUTRAL = ["tests.test_mlx5_timestamp.TimeStampTest.test_timestamp_real_time_rc_traffic"]


def cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        if isinstance(member, unittest.TestSuite):
            yield from cases(member)
        else:
            yield member


def outcome(case: unittest.TestCase) -> str:
    """The suite overlooks a child process that crashes, so its children are checked here."""
    children: list[multiprocessing.process.BaseProcess] = []
    start = multiprocessing.process.BaseProcess.start

    def remember(process: multiprocessing.process.BaseProcess) -> None:
        children.append(process)
        start(process)

    result = unittest.TestResult()
    with unittest.mock.patch.object(multiprocessing.process.BaseProcess, "start", remember):
        case.run(result)
    for _, trace in result.errors + result.failures:
        print(case.id(), trace)
    if result.skipped:
        return "skip"
    return "pass" if result.wasSuccessful() and not any(child.exitcode for child in children) else "FAIL"


def main() -> None:
    parser.parse_args()
    modules = [f"tests.{path.stem}" for path in sorted(Path("tests").glob("test_*.py")) if not path.stem.startswith(VENDORS)]
    suite = unittest.defaultTestLoader.loadTestsFromNames(modules + NEUTRAL)
    lines = [f"{outcome(case)} {case.id().removeprefix('tests.')}\n" for case in cases(suite)]
    Path("outcomes.txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
