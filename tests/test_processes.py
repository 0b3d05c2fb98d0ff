"""What only a new process shows: loading drivers, forks, and a home that can't be written."""

import sys
from importlib import metadata

import pytest
from using import run_python

import kgen


def test_importing_kgen_loads_no_driver_and_no_pytorch():
    run_python("import sys; assert 'pyopencl' not in sys.modules; kgen.matmul; assert 'torch' not in sys.modules")


def test_the_embedded_runtime_is_found_without_any_setting(tmp_path):
    if not list(metadata.distributions(name="intel-opencl-rt")):
        pytest.skip("needs the cpu extra")
    code = "x = kgen.asarray(np.ones((2, 2), 'f4')); print(x.device.platform, kgen.matmul(x, x).numpy().sum())"
    hidden = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": "", "KGEN_DEVICE": "cpu", "LD_LIBRARY_PATH": ""}
    assert run_python(code, **hidden)[0] == "Intel(R) OpenCL 8.0\n"


def test_with_no_device_the_error_says_what_to_install():
    output, _ = run_python("""
        from kgen.runtime.driver import cl
        def no_platforms():
            raise cl.LogicError("clGetPlatformIDs failed: PLATFORM_NOT_FOUND_KHR")
        cl.get_platforms = no_platforms
        assert kgen.devices() == []
        try:
            kgen.matmul(np.ones((2, 2), "f4"), np.ones((2, 2), "f4"))
        except kgen.DeviceError as error:
            print(error)
    """)
    assert "no OpenCL device" in output and "[cpu]" in output and "pocl-opencl-icd" in output


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_fork_works_before_first_use_and_names_spawn_after_it():
    output, _ = run_python("""
        import os, signal
        a = np.ones((2, 2), "f4")
        def in_child(action):
            if not os.fork():
                signal.alarm(120)
                try:
                    print(action(), flush=True)
                except kgen.DeviceError as error:
                    print(error, flush=True)
                os._exit(0)
            os.wait()
        kgen.matmul
        in_child(lambda: kgen.matmul(a, a).sum())
        result = kgen.matmul(kgen.asarray(a), a)
        for action in (lambda: kgen.matmul(a, a), result.numpy, result.wait):
            in_child(action)
        print(result.numpy().sum())
    """)
    before, *after, parent = output.splitlines()
    assert before == parent == "8.0"
    assert ["spawn" in line for line in after] == [True] * 3


def test_threads_that_start_together_share_one_context():
    run_python("""
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(8) as pool:
            arrays = list(pool.map(lambda _: kgen.asarray(np.ones(2, "f4")), range(8)))
        assert len({array.queue.context for array in arrays}) == 1
    """)


def test_a_home_that_cannot_be_written_gives_the_right_result_and_one_warning(device, tmp_path):
    (tmp_path / "file").touch()  # unlike a missing permission, this stops root too
    home = str(tmp_path / "file" / "home")
    code = """
        a = np.ones((8, 8), "f4")
        with kgen.tuning(budget=0.01):
            print(kgen.matmul(a, a)[0, 0], kgen.matmul(a, a[:, :4])[0, 0])
    """
    number = str(kgen.devices().index(device))
    output, errors = run_python(code, HOME=home, XDG_CACHE_HOME=home, KGEN_CACHE_DIR="", KGEN_DEVICE=number)
    assert output == "8.0 8.0\n"
    assert errors.count("Warning") == errors.count("set KGEN_CACHE_DIR") == 1
