"""Test upgrades across the migrations in `next_release`, and the refusal of data from a newer release."""

import sqlite3
from contextlib import closing

import psycopg
import pytest

from tests.upgrade.installation import Installation, create_database
from tests.upgrade.releases import SERVER_URL, UPGRADE_METHODS

NEXT_RELEASE = "--settings=tests.upgrade.next_release.settings"


def run_query(installation, sql):
    if installation.database_url:
        connection = psycopg.connect(installation.database_url)
    else:
        connection = sqlite3.connect(installation.data_directory / "sayso.sqlite3")
    with closing(connection):
        return connection.execute(sql).fetchall()


def list_tables(installation):
    if installation.database_url:
        return run_query(installation, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    return run_query(installation, "SELECT name FROM sqlite_master WHERE type = 'table'")


def assert_migrated(release, installation):
    assert sorted(run_query(installation, "SELECT migrated_key FROM approvals_proposal")) == [
        (key,) for key in sorted(release.proposals)
    ]
    assert run_query(installation, "SELECT migrated_name FROM auth_group WHERE name = 'managers'") == [("managers",)]
    assert run_query(installation, "SELECT COUNT(*) FROM auth_permission WHERE codename = 'next_release'") == [(1,)]
    with pytest.raises((psycopg.IntegrityError, sqlite3.IntegrityError), match="append-only"):
        run_query(installation, "DELETE FROM audit_event")


@pytest.mark.parametrize("method", UPGRADE_METHODS)
def test_migrations_run_on_the_stored_rows(release, installation, method):
    installation.run_command(*release.prepare_upgrade(installation, method), NEXT_RELEASE)
    assert_migrated(release, installation)


@pytest.mark.parametrize("method", UPGRADE_METHODS[1:])
def test_failed_migration_loads_nothing(release, installation, method):
    arguments = [*release.prepare_upgrade(installation, method), NEXT_RELEASE]
    installation.variables["SAYSO_TEST_FAIL_MIGRATION"] = "1"
    assert "SAYSO_TEST_FAIL_MIGRATION is set" in installation.run_command(*arguments, expected_status=1).stderr
    assert list_tables(installation) == []
    assert not (installation.data_directory / "sayso.moved").exists()


def test_older_backup_restores_into_an_empty_database_with_the_newer_schema(release, installation, tmp_path):
    installation.run_command("migrate", NEXT_RELEASE)
    output = installation.run_command("restore", release.write_backup(tmp_path), NEXT_RELEASE).stdout
    assert "The log verifies" in output
    assert_migrated(release, installation)
    assert run_query(installation, "SELECT name FROM agents_agent WHERE active") == []


def test_older_database_in_use_is_neither_overwritten_nor_migrated_by_a_refused_command(
    release, installation, tmp_path
):
    release.load_database(installation)
    applied_migrations = run_query(installation, "SELECT app, name FROM django_migrations")

    def get_error(*arguments):
        return installation.run_command(*arguments, NEXT_RELEASE, expected_status=1).stderr

    assert "database is in use" in get_error("restore", release.write_backup(tmp_path))
    assert "older version" in get_error("backup", tmp_path / "new.backup")
    # A data migration that computed digests with this key would corrupt duplicate detection.
    installation.variables["SAYSO_DIGEST_KEY"] = "another-fictional-secret-" * 2
    assert "another SAYSO_DIGEST_KEY" in get_error("dump")
    assert "another SAYSO_DIGEST_KEY" in get_error("accept", "secret_key")
    assert run_query(installation, "SELECT app, name FROM django_migrations") == applied_migrations

    accepted = installation.run_command("accept", "digest_key", NEXT_RELEASE)
    assert "Upgraded the installation" in accepted.stderr and "Accepted the new digest_key" in accepted.stdout
    assert_migrated(release, installation)


def test_data_from_a_newer_release_is_refused(release, installation, tmp_path):
    release.load_database(installation)
    installation.run_command("migrate", NEXT_RELEASE)
    installation.run_command("backup", tmp_path / "newer.backup", NEXT_RELEASE)
    with create_database(SERVER_URL) as database_url:
        target = Installation(tmp_path / "target", database_url, release.manifest["secrets"])
        errors = [target.run_command("restore", tmp_path / "newer.backup", expected_status=1).stderr]
        assert list_tables(target) == []
    for arguments in (["dump"], ["migrate"], ["backup", tmp_path / "second.backup"]):
        errors.append(installation.run_command(*arguments, expected_status=1).stderr)
    for error in errors:
        assert "newer version of Sayso" in error and "approvals.9001_copy_keys" in error
        assert "Traceback" not in error
