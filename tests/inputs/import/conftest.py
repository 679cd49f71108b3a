import pytest


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes to a file in the test's folder, and returns its path."""

    def write(content, name="input"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
