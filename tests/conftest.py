import gc
from pathlib import Path

import jax
import pytest
from support import simulate

jax.config.update("jax_num_cpu_devices", 4)  # For meshes. All else runs on the first.

# Nearly all of the suite's time is compilation. These modules get the code that users get; the
# others, which check mathematics on small data, get code that compiles faster.
AS_SHIPPED = ("test_fit_many", "test_quick", "test_reference")


@pytest.fixture(scope="module", autouse=True)
def _optimization_level(request):
    jax.config.update("jax_disable_most_optimizations", request.module.__name__ not in AS_SHIPPED)


@pytest.fixture(scope="module", autouse=True)
def _room_for_programs():
    """Compiled programs hold memory maps, of which Linux allows a process 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 15_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session", autouse=True)
def _own_cache_folder(tmp_path_factory):
    """The command line keeps compiled programs. Those of the tests stay out of the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """Real data and reference fits, kept beside the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture
def data():
    """Most tests use this one shape, so that they share compiled programs."""
    return simulate(200, 4)


@pytest.fixture
def compilations(caplog):
    """A function that counts the programs compiled since the test began."""
    # The flag is set globally, since chunks run on worker threads.
    jax.config.update("jax_log_compiles", True)
    yield lambda: sum("Finished XLA compilation" in message for message in caplog.messages)
    jax.config.update("jax_log_compiles", False)
