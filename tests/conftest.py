from contextlib import contextmanager

import jax
import pytest

_compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **details: (
        event.endswith("backend_compile_duration") and _compiled.append(details)
    )
)


@pytest.fixture
def no_compilation():
    @contextmanager
    def check():
        _compiled.clear()
        yield
        assert not _compiled

    return check
