import pytest
from support.recording import Recording


@pytest.fixture
def recording(tmp_path):
    made = Recording(tmp_path)
    yield made
    for process in made.started:
        if process.poll() is None:
            made.kill(process)
