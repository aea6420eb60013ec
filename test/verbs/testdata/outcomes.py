"""Runs rdma-core's vendor-neutral tests from ./tests, and writes each one's outcome to outcomes.txt."""

import multiprocessing.process
import unittest
import unittest.mock
from collections.abc import Iterator
from pathlib import Path

from args_parser import parser

VENDORS = ("test_mlx5", "test_efa", "test_cuda")
NEUTRAL = ["tests.test_mlx5_timestamp"]  # in part, though it is filed under mlx5


def cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        if isinstance(member, unittest.TestSuite):
            yield from cases(member)
        else:
            yield member


def outcome(case: unittest.TestCase) -> str:
    """Returns the case's line. The suite overlooks a child process that crashes, so its children are checked here."""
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
    name = case.id().removeprefix("tests.")
    if result.skipped:
        reason = "dma-buf" if "DmaBuf" in name else result.skipped[0][1]  # theirs depends on the host's GPU
        return f"skip {name}: {reason}"
    passed = result.wasSuccessful() and not any(child.exitcode for child in children)
    return f"{'pass' if passed else 'FAIL'} {name}"


def main() -> None:
    parser.parse_args()
    modules = [f"tests.{path.stem}" for path in sorted(Path("tests").glob("test_*.py")) if not path.stem.startswith(VENDORS)]
    suite = unittest.defaultTestLoader.loadTestsFromNames(modules + NEUTRAL)
    lines = [f"{outcome(case)}\n" for case in cases(suite)]
    Path("outcomes.txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
