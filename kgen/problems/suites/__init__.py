"""The workloads that come with kgen. A suite is known as soon as its .txt file is in this folder."""

from importlib import resources

from kgen.errors import ArgumentError, unknown
from kgen.problems.workload import Entry, read_workload


def suite_names() -> list[str]:
    files = resources.files(__name__).iterdir()
    return sorted(file.name.removesuffix(".txt") for file in files if file.name.endswith(".txt"))


def read_suite(name: str, batch: int) -> list[Entry]:
    if name.lower() not in suite_names():
        raise ArgumentError(unknown("suite", name, suite_names()))
    with resources.as_file(resources.files(__name__) / f"{name.lower()}.txt") as path:
        return read_workload(path, batch)
