"""Submit configuration changes as the admin pages do."""

import pytest

from approvals.configuration.edits import get_entry, save_entry
from approvals.configuration.schema import SECTION_KEY_FIELDS
from common.exceptions import ChangeSubmitted


def edit_entry(api, section, name, /, by="pat", **changes):
    """Save `changes` to the entry `name` as the user `by`. A value of None removes its key."""
    original = get_entry(section, name)
    entry = {SECTION_KEY_FIELDS[section]: name, **original, **changes}
    edited = {key: value for key, value in entry.items() if value is not None}
    save_entry(actor=api.get_user(by).as_actor("admin"), section=section, original=original, edited=edited)


def submit_entry(api, section, name, /, by="pat", **changes):
    """Call `edit_entry`, which must need a second person, and return the change for `ApiTestClient`'s methods."""
    with pytest.raises(ChangeSubmitted) as submitted:
        edit_entry(api, section, name, by, **changes)
    return {"id": str(submitted.value.proposal_id), "revision": 1}


def get_displayed_change(page):
    """Return the change on whose card a submitted form ended."""
    assert "Submitted for approval" in page.text
    return {"id": page.response.wsgi_request.path.split("/")[-2], "revision": 1}


def sign_in_users(api, *usernames):
    for username in usernames:
        api.create_admin_client(username)
