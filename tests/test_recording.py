"""Writing the problems that a program calls as a workload file."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from using import finish, ones, run_python, start_python

import kgen
from kgen.problems.workload import merged, read_workload

SMALL, WIDE = "matmul m=2 n=2 k=2", "matmul m=2 n=3 k=2"
CALLS = "for _ in range(11): kgen.matmul(np.ones((2, 2), 'f4'), np.ones((2, 2), 'f4'))\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "calls.txt"


def counts(path):
    return {op.text: repeat for op, repeat in merged(read_workload(path, 1))}


def multiply(n=2):
    return kgen.matmul(ones(2, 2), ones(2, n))


def test_calls_inside_are_counted_on_every_thread_and_even_if_the_block_fails(path):
    multiply()
    with pytest.raises(kgen.ShapeError), kgen.recording(path), ThreadPoolExecutor(4) as pool:
        list(pool.map(multiply, [2, 2, 3] * 35))
        kgen.softmax(kgen.asarray(ones(2, 3, 4, 5, dtype="f2"), "nhwc"), axis=1)
        kgen.matmul(ones(2, 2), ones(3, 3))
    multiply()
    assert counts(path) == {SMALL: 70, WIDE: 35, "softmax axis=1 x=2x3x4x5:nhwc dtype=f16": 1}
    assert len(path.read_text().splitlines()) == 4


def test_varying_lengths_are_recorded_as_they_were_called(path):
    with kgen.recording(path):
        for n in range(20, 26):
            multiply(n)
    assert list(counts(path)) == [f"matmul m=2 n={n} k=2" for n in range(20, 26)]


def test_a_file_keeps_what_it_held_and_edits_made_meanwhile(path):
    path.write_text(f"{WIDE} repeat=5")
    with kgen.recording(path):
        multiply()
        assert counts(path) == {WIDE: 5, SMALL: 1}
        path.write_text(f"{WIDE}\n" * 9)
        multiply()
    assert counts(path) == {WIDE: 9, SMALL: 2}


def test_a_file_that_cannot_be_written_is_refused_at_once_or_warned_of_later(path):
    with pytest.raises(kgen.ArgumentError, match="can't record to"), kgen.recording(path / "deeper"):
        pytest.fail("the block ran")
    with pytest.warns(kgen.CacheWarning, match="will lack some calls"), kgen.recording(path):
        path.unlink()
        path.mkdir()
        assert multiply().sum() == 8


def test_unedited_programs_share_a_file_that_the_commands_then_read(path):
    for process in [
        start_python(f"import os; kgen.matmul; os.chdir('/')\n{CALLS}", KGEN_RECORD=str(path)) for _ in "ab"
    ]:
        finish(process)
    assert counts(path) == {SMALL: 22}
    output, _ = run_python(f"from kgen.cli import main; main(['emit', {str(path)!r}, '--target', 'gpu'])")
    assert SMALL in output


def test_a_killed_program_leaves_its_problems(path):
    process = start_python(f"{CALLS}import os; os.kill(os.getpid(), 9)", KGEN_RECORD=str(path))
    process.communicate()
    assert process.returncode == -signal.SIGKILL and counts(path) == {SMALL: 8}
