import pytest

from kgen.runtime.device import devices, find_device
from kgen.runtime.stream import choose_stream


def pytest_addoption(parser):
    parser.addoption("--device", help="run kernel tests on this device only, not on all of them")
    parser.addoption("--seeds", type=int, default=24, help="random problems per property test")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        wanted = metafunc.config.getoption("--device")
        chosen = [find_device(wanted)] if wanted else devices() or [find_device()]
        metafunc.parametrize("device", chosen, ids=[device.platform.split()[0] for device in chosen])
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("--seeds")))


@pytest.fixture(autouse=True)
def cache_folder(request, tmp_path, monkeypatch):
    """Every test starts with no winners, and leaves the user's cache alone."""
    monkeypatch.setenv("KGEN_CACHE_DIR", str(tmp_path / "cache"))
    if wanted := request.config.getoption("--device"):
        monkeypatch.setenv("KGEN_DEVICE", wanted)
    return tmp_path / "cache"


@pytest.fixture
def stream(device):
    return choose_stream(device)
