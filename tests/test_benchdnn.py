from pathlib import Path

import pytest

from kgen import ArgumentError
from kgen.autotune.prepare import prepare
from kgen.ir.notation import spell_layout
from kgen.problems.benchdnn import read_benchdnn
from kgen.problems.descriptors import DRIVERS, Reading
from kgen.problems.text import parse_problem
from kgen.problems.workload import merged, picked
from kgen.runtime.stream import choose_stream
from kgen.verify.trial import Trial

SHAPES = Path(__file__).parents[2] / "shared" / "shapes"


@pytest.fixture
def read(tmp_path):
    def entries(driver, content, **options):
        (tmp_path / "shapes").write_bytes(content.encode())
        return read_benchdnn(driver, tmp_path / "shapes", Reading(**options))

    return entries


@pytest.mark.parametrize(
    ("driver", "line", "problem"),
    [
        ("conv", "ic3oc5_iw9kw3", "conv x=2x3x9 w=5x3x3 bias=5"),
        ("conv", "mb7ic3oc5_ih10kh3sh2ph1", "conv x=7x3x10x10 w=5x3x3x3 bias=5 stride=2 padding=1"),
        ("conv", "g3ic6oc9_id5kd2", "conv x=2x6x5x5x5 w=9x2x2x2x2 bias=9 groups=3"),
        ("conv", "ic1oc1_ih9kh3dh1_iw8kw2sw2", "conv x=2x1x9x8 w=1x1x3x2 bias=1 stride=1,2 dilation=2,1"),
        ("conv", "ic1oc1_iw9ow9kw5", "conv x=2x1x9 w=1x1x5 bias=1 padding=2"),
        ("conv", "ic1oc1_iw10ow5kw3sw2", "conv x=2x1x10 w=1x1x3 bias=1 stride=2 padding=0:1"),
        ("conv", "ic1oc1_iw10ow6kw3pw0", "conv x=2x1x10 w=1x1x3 bias=1 padding=0:-2"),
        ("conv", "ic1oc1_iw10ow5kw3", "conv x=2x1x10 w=1x1x3 bias=1 padding=-1:-2"),
        ("conv", "ic9oc1_iw4kw1_ic2", "conv x=2x2x4 w=1x2x1 bias=1"),
        ("ip", "ic6oc4", "inner_product x=2x6 w=4x6 bias=4"),
        ("ip", "mb3ic6ih2oc4", "inner_product x=3x6x2x2 w=4x6x2x2 bias=4"),
        ("matmul", "5x3:3x4", "matmul m=5 n=4 k=3"),
        ("matmul", "1x5x3:6x3x4:6x5x4", "matmul a=1x5x3 b=6x3x4"),
        ("bnorm", "ic7id2ih3iw4eps1e-3", "batch_norm x=2x7x2x3x4 scale=7 shift=7"),
        ("bnorm", "mb9ic7", "batch_norm x=9x7 scale=7 shift=7"),
        ("pool", "ic3_ih12kh3sh2ph1", "max_pool x=2x3x12x12 window=3 stride=2 padding=1"),
    ],
)
def test_a_descriptor_means_what_it_does_to_benchdnn(read, driver, line, problem):
    assert read(driver, line)[0] == (parse_problem(problem), 1)


@pytest.mark.parametrize(
    ("driver", "passes", "ops"),
    [
        ("conv", ["all"], "conv conv_backward_data conv_backward_weights"),
        ("conv", ["backward"], "conv_backward_data conv_backward_weights"),
        ("ip", ["backward_weights", "FORWARD"], "inner_product_backward_weights inner_product"),
        ("bnorm", ["all"], "batch_norm batch_norm batch_norm_backward"),
        ("pool", ["all"], "max_pool avg_pool max_pool_backward avg_pool_backward"),
    ],
)
def test_passes_choose_the_ops(read, driver, passes, ops):
    assert [op.name for op, _ in read(driver, DRIVERS[driver].example, passes=passes)] == ops.split()


def test_options_set_dtype_layout_and_batch(read):
    ((op, _),) = read("conv", "mb50ic3oc5ih9kh3", dtype="f16", layout="nhwc", batch=4)
    assert op == parse_problem("conv x=4x3x9x9:nhwc w=5x3x3x3 bias=5 dtype=f16")
    assert [op.x.shape[0] for op, _ in read("ip", "mb50ic3oc5\nmb1ic3oc5", max_batch=3)] == [3, 1]
    assert read("matmul", "9x4x5x3:1x4x3x2", max_batch=2)[0].op == parse_problem("matmul a=2x4x5x3 b=1x4x3x2")


@pytest.mark.parametrize(
    ("layout", "tags"),
    [
        ("nhwc", ["transposed", "nhwc", "ndhwc"]),
        ("axb", ["transposed", "nhwc", "ndhwc"]),
        ("nChw16c", ["nCw16c", "nChw16c", "nCdhw16c"]),
        ("aBx8b", ["nCw8c", "nChw8c", "nCdhw8c"]),
    ],
)
def test_one_layout_serves_a_file_of_one_to_three_spatial_axes(read, layout, tags):
    entries = read("bnorm", "ic20iw3\nic20ih3\nic20id3", layout=layout)
    assert [spell_layout(op.x.layout) for op, _ in entries] == tags


@pytest.mark.parametrize(
    ("driver", "line", "problem"),
    [
        ("ip", "ic6oc4", "inner_product x=2x6:u8 w=4x6:s8 bias=4:f32"),
        ("conv", "ic3oc5iw9kw3", "conv x=2x3x9:u8 w=5x3x3:s8 bias=5:f32"),
        ("matmul", "5x3:3x4", "matmul a=5x3:u8 b=3x4:s8"),
    ],
)
def test_forward_products_can_be_read_in_8_bits(read, driver, line, problem):
    assert read(driver, line, dtype="u8")[0].op == parse_problem(problem)


def test_names_counts_comments_and_windows_files_are_read(read):
    content = '\ufeff# two layers\r\n\r\n\tIC6OC4_N"my net:fc_1*3"  # wide\r\nic4oc2n"fc2" ic2oc1\r\n'
    assert [(op.w.shape, repeat) for op, repeat in read("ip", content)] == [((4, 6), 3), ((2, 4), 1), ((1, 2), 1)]


def test_other_options_are_ignored_with_a_warning_that_names_them(read):
    with pytest.warns(UserWarning, match="ignoring --reset, --dt; use kgen's"):
        assert len(read("ip", "--reset\n--dt=f16 ic6oc4")) == 1


def test_an_include_is_found_beside_its_includer_and_may_repeat(read, tmp_path):
    (tmp_path / "More").mkdir()
    (tmp_path / "More" / "first").write_text("--batch=second")
    (tmp_path / "More" / "second").write_text("ic6oc4")
    assert len(read("ip", "--batch=More/first\n--batch=More/second")) == 2


def test_an_include_cycle_is_refused(read, tmp_path):
    (tmp_path / "other").write_text("ic6oc4\n--batch=./shapes")
    with pytest.raises(ArgumentError, match=r"shapes:1: .*other:2: .*shapes includes itself"):
        read("ip", "--batch=other")


def test_includes_that_multiply_are_refused(read, tmp_path):
    for level in range(40):
        (tmp_path / str(level)).write_text(f"--batch={level + 1}\n" * 2)
    (tmp_path / "40").write_text("")
    with pytest.raises(ArgumentError, match="limit of 200 files"):
        read("ip", "--batch=0")


@pytest.mark.parametrize(
    ("driver", "line", "cause"),
    [
        ("conv", "ic3ih9kh3", "oc is missing"),
        ("conv", "ic3oc5ih9kh3iw9", "kw is missing"),
        ("conv", "ic3oc5", "ih is missing"),
        ("conv", "g2ic3oc4ih9kh3", "g2 must divide ic3"),
        ("conv", "ic3oc5ih9kh3sh0", "sh0 is no stride"),
        ("conv", "ic3oc5ih2kh5", "the kernel spans 5"),
        ("conv", 'ic3oc5ih9kh3n"open', "is not a key and a number"),
        ("ip", "ic3oc5kh3", "unknown key 'kh'"),
        ("matmul", "ic3oc5", "is not MxK:KxN"),
        ("matmul", "2x3:4x5", "3 columns"),
        ("ip", "--batch=absent", "can't read .*absent"),
    ],
)
def test_an_error_gives_the_file_the_line_and_the_cause(read, driver, line, cause):
    with pytest.raises(ArgumentError, match=f"shapes:2: .*{cause}"):
        read(driver, f"# first\n{line}")


def test_an_unknown_driver_or_pass_lists_the_known_ones(read):
    with pytest.raises(ArgumentError, match=r"driver 'rnn'.*conv, ip"):
        read("rnn", "")
    with pytest.raises(ArgumentError, match=r"pass 'backward'.*forward, all"):
        read("matmul", "2x3:3x4", passes=["backward"])


@pytest.mark.skipif(not SHAPES.is_dir(), reason=f"no benchdnn files at {SHAPES}")
@pytest.mark.parametrize("driver", DRIVERS)
def test_real_files_are_read_and_a_sample_verifies(driver):
    files, stream = sorted((SHAPES / driver).iterdir()), choose_stream()
    entries = merged(entry for path in files for entry in read_benchdnn(driver, path, Reading(["all"], batch=2)))
    light = [
        entry for entry in entries if entry.op.flops < 2e8 and max(t.size for t in entry.op.tensors.values()) < 2e6
    ]
    assert len(light) > 10
    for op, _ in picked(light, 4, seed=0):
        Trial(op, stream).check(prepare(op, stream)[0])
