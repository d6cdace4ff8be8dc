"""Test that all nodes of an installation must have the same secrets and storage."""

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.db import transaction

from approvals.services.attachments import build_attachment_response, store_attachment
from audit.chain.sealing import seal_events
from hitl_site.models import Fingerprint, StoredFile
from hitl_site.server.fingerprints import check_secrets, check_signing_key
from hitl_site.settings.operations import build_storage_config
from tests.support.login import list_recorded_events

OTHER_SECRET = "another-fictional-secret-" * 2


def use_storage(settings, url):
    settings.STORAGES = {**settings.STORAGES, "default": build_storage_config(str(url))}


@pytest.mark.parametrize(("name", "setting"), [("secret_key", "SECRET_KEY"), ("digest_key", "SAYSO_DIGEST_KEY")])
def test_different_secret_blocks_nodes_and_commands_until_accepted(db, settings, name, setting):
    check_secrets()
    check_secrets()
    assert getattr(settings, setting) not in str(Fingerprint.objects.values_list())
    setattr(settings, setting, OTHER_SECRET)
    with pytest.raises(ImproperlyConfigured, match=f"set up with another SAYSO_{name.upper()}"):
        check_secrets()
    with pytest.raises(SystemCheckError, match=f"sayso accept {name}"):
        call_command("check")
    call_command("accept", name)
    check_secrets()
    assert list_recorded_events("setting.accepted") == [(name, {})]


@pytest.mark.parametrize("signed", [False, True])
def test_different_signing_key_blocks_a_node_before_and_after_sealing(api, monkeypatch, signed):
    check_signing_key()
    if signed:
        seal_events()
    monkeypatch.setenv("SAYSO_SIGNING_KEY", OTHER_SECRET)
    with pytest.raises(ImproperlyConfigured, match="SAYSO_SIGNING_KEY"):
        check_signing_key()


def test_short_secret_is_rejected(db, settings):
    settings.SAYSO_DIGEST_KEY = "change-me"
    with pytest.raises(ImproperlyConfigured, match="SAYSO_DIGEST_KEY is shorter than 32"):
        check_secrets()


def test_different_or_missing_storage_blocks_a_node(db, settings, tmp_path):
    use_storage(settings, tmp_path / "shared")
    check_secrets()
    for other_url in (tmp_path / "unmounted", ""):
        use_storage(settings, other_url)
        with pytest.raises(ImproperlyConfigured, match="does not see the attachments"):
            check_secrets()
    use_storage(settings, (tmp_path / "shared").as_uri())
    check_secrets()


def test_default_storage_writes_attachments_in_the_database_transaction(api):
    agent, content = api.get_agent(), bytes(range(256))
    with transaction.atomic():
        store_attachment(by=agent, agent_name=agent.name, name="undone.bin", content=b"x")
        transaction.set_rollback(True)
    attachment = store_attachment(by=agent, agent_name=agent.name, name="发票.bin", content=content)
    assert [bytes(file.content) for file in StoredFile.objects.all()] == [content]
    assert build_attachment_response(agent, attachment.id).content == content
