import re

import pytest

from kgen import ArgumentError, ShapeError
from kgen.problems.lines import MAX_BYTES
from kgen.problems.suites import read_suite, suite_names
from kgen.problems.text import parse_problem
from kgen.problems.workload import merged, parse_entry, picked, read_workload

WORKLOAD = "matmul m={2*batch} n=8 k=4 b=transposed repeat=3\nconv x={batch}x3x8x8 w=4x3x3x3 padding=1\n"
ENTRIES = [
    (parse_problem("matmul m=10 n=8 k=4 b=transposed"), 3),
    (parse_problem("conv x=5x3x8x8 w=4x3x3x3 padding=1"), 1),
]
SAVED_AS = {
    "plain": WORKLOAD.encode(),
    "crlf": WORKLOAD.replace("\n", "\r\n").encode(),
    "cr": WORKLOAD.replace("\n", "\r").encode(),
    "bom": WORKLOAD.encode("utf-8-sig"),
    "utf-16": WORKLOAD.encode("utf-16"),
    "no last newline": WORKLOAD.rstrip().encode(),
    "blank lines": WORKLOAD.replace("\n", "\n \n\n").encode(),
    "comments": ("# caf\xe9\n" + WORKLOAD.replace("\n", "  # repeat=9\n")).encode("latin-1"),
    "tabs": ("\t" + WORKLOAD.replace(" ", "\t")).encode(),
    "upper case": WORKLOAD.upper().encode(),
    "spaced": WORKLOAD.replace("=", " = ").encode(),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.txt"


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_workload_reads_the_same_however_it_was_saved(path, form):
    path.write_bytes(SAVED_AS[form])
    assert read_workload(path, batch=5) == ENTRIES


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("matmull m=1 n=1 k=1", "did you mean 'matmul'"),
        ("matmul m=1 n=1", "k missing"),
        ("matmul a=4x4 b=4x4 batch=3", "batch=3 disagrees with a and b"),
        ("matmul a=4x5 m=3 n=2", "a=4x5 disagrees with m=3"),
        ("embedding table=0x4 index=3:s64", "points into an empty axis"),
        ("matmul m=1 n=1 k=1 repeat=0", "repeat count '0'"),
        ("matmul m=1 n=1 k=1 repeat=many", "repeat count 'many'"),
        ("matmul m=1 n=1 k=1 repeat=2 repeat=3", "both 2 and 3"),
        ("matmul m={rows} n=1 k=1", "'{rows}' is not understood"),
        ("matmul " + "m=1 " * 2000, "at most 4096 characters"),
    ],
    ids=lambda text: text[:40],
)
def test_an_error_gives_the_file_the_line_and_the_cause(path, line, cause):
    path.write_bytes(f"# a model\r\n\r\n{line}\r\n".encode())
    with pytest.raises(ArgumentError, match=rf"{re.escape(str(path))}:3: .*{re.escape(cause)}"):
        read_workload(path, 1)


@pytest.mark.parametrize(
    "line", ["matmul m=4, n=6, k=5, bias=col", "matmul a=4x5 b=5x6 bias=col", "matmul a=4x5 n=6 bias=col"]
)
def test_a_matmul_may_be_written_in_several_ways(path, line):
    path.write_text(line)
    assert read_workload(path, 1)[0].op.text == "matmul m=4 n=6 k=5 bias=col"


def test_an_error_keeps_its_class(path):
    path.write_text("matmul a=2x3 b=4x5")
    with pytest.raises(ShapeError, match=":1: matmul: a"):
        read_workload(path, 1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "no problem"), (b"# only this", "no problem"), (b"#" * (MAX_BYTES + 1), "limit")],
    ids=range(3),
)
def test_an_empty_or_huge_file_is_refused(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(ArgumentError, match=cause):
        read_workload(path, 1)


def test_equal_problems_merge_and_their_counts_add():
    lines = ["matmul m=2 n=3 k=4 repeat=2", "matmul m=1 n=1 k=1", "matmul a=2x4 b=4x3"]
    assert [(op.text, repeat) for op, repeat in merged(parse_entry(line, 1) for line in lines)] == [
        ("matmul m=2 n=3 k=4", 3),
        ("matmul m=1 n=1 k=1", 1),
    ]


def test_a_pick_depends_only_on_its_seed():
    entries = read_suite("resnet50", 1)
    assert picked(entries, 5, seed=1) == picked(entries, 5, seed=1) != picked(entries, 5, seed=2)
    assert len(set(picked(entries, 5, seed=1))) == 5
    assert picked(entries, 100, seed=1) == entries


@pytest.mark.parametrize("name", suite_names())
def test_a_suite_lists_each_problem_once(name):
    entries = read_suite(name, 2)
    assert merged(entries) == entries


def test_resnet50_adds_up_to_the_network():
    convs = [entry for entry in read_suite("resnet50", 1) if entry.op.name == "conv"]
    assert (len(convs), sum(repeat for _, repeat in convs)) == (23, 53)
    assert sum(repeat * op.w.size for op, repeat in convs) == 23_454_912
    assert sum(repeat * op.flops for op, repeat in read_suite("resnet50", 1)) == 2 * 4_089_184_256


def test_bert_adds_up_to_the_network():
    layer = 128 * (12 * 768 * 768 + 2 * 128 * 768)
    assert sum(repeat * op.flops for op, repeat in read_suite("bert", 3)) == 2 * 3 * (12 * layer + 768 * 768)


@pytest.mark.parametrize(
    "line", ["matmul a=1x16x3x4 b=2x1x4x5", "matmul a=6x3x4 b=2x1x4x5", "matmul a=1x1x3x4 b=1x4x5:transposed"]
)
def test_a_broadcast_product_reads_back_from_its_text(line):
    op = parse_problem(line)
    assert parse_problem(op.text) == op
