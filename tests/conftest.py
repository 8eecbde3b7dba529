import gc
import os
from pathlib import Path

# The user's settings must change no result. Those that choose and share devices stay.
for name in list(os.environ):
    if name.startswith(("JAX_", "XLA_FLAGS", "SLURM_")) and name != "JAX_PLATFORMS":
        del os.environ[name]
for name in ("COLUMNS", "FORCE_COLOR", "MPLBACKEND", "PYTHONWARNINGS", "TTY_COMPATIBLE"):
    os.environ.pop(name, None)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Each child process would compile the package.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"  # Idle BLAS threads would spin on another test's core.

import jax  # noqa: E402
import pytest  # noqa: E402
from support import simulate  # noqa: E402

jax.config.update("jax_num_cpu_devices", 4)  # For meshes. All else runs on the first.
gc.set_threshold(100_000)  # Tracing makes many objects, and each collection walks a large heap.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test is slow unless it says otherwise, so new ones never slow the quick check."""
    for item in items:
        if not item.get_closest_marker("quick"):
            item.add_marker("slow")


@pytest.fixture(autouse=True)
def _same_draws(request):
    """A module's generator gives a test the same numbers, whichever tests ran before it."""
    rng = getattr(request.module, "RNG", None)
    state = rng and rng.bit_generator.state
    yield
    if rng:
        rng.bit_generator.state = state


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
