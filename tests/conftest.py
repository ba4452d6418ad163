import os
from contextlib import contextmanager

import jax
import pytest

# Compiling is most of the suite's time, and this cuts it to a third. Set XLA_FLAGS= to test the
# optimised code. The notebooks, and CI's acceptance run, always do.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# The workers occupy the cores already, and BLAS threads that wait for each other crawl.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

_compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **details: (
        event.endswith("backend_compile_duration") and _compiled.append(details)
    )
)


@pytest.fixture(scope="session", autouse=True)
def shared_compilation_cache(tmp_path_factory, worker_id):
    """Lets this run's workers reuse each other's compiled solvers."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder if worker_id == "master" else folder.parent
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture
def no_compilation():
    @contextmanager
    def check():
        _compiled.clear()
        yield
        assert not _compiled

    return check
