import pytest

from tests.support.changes import sign_in_users
from tests.support.configuration_writes import prepare_configuration_writes


@pytest.fixture
def api(api):
    """Put dual control in force, with quinn as a second policy admin."""
    prepare_configuration_writes(api)
    api.apply_setup("users: [{username: quinn, email: quinn@example.com, groups: [policy-admins]}]")
    sign_in_users(api, "pat", "quinn")
    return api
