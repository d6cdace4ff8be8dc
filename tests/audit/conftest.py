import pytest

from audit.chain import signing


@pytest.fixture(autouse=True)
def restore_signing_key():
    """Restore the key file, which some tests rotate or overwrite."""
    key_file = signing.get_key_file()
    secret = key_file.read_text()
    yield
    key_file.write_text(secret)
