from pathlib import Path

import pytest
from support import simulate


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
    import jax

    # The flag is set globally, since chunks run on worker threads.
    jax.config.update("jax_log_compiles", True)
    yield lambda: sum("Finished XLA compilation" in message for message in caplog.messages)
    jax.config.update("jax_log_compiles", False)
