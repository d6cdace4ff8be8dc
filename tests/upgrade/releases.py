"""Load the fixtures of a pinned release."""

import gzip
import json
import os
from datetime import datetime, timedelta
from pathlib import Path

import psycopg
import pytest

from tests.upgrade.installation import Installation

SERVER_URL = os.environ.get("SAYSO_TEST_DATABASE_URL", "")
RELEASE_DIRECTORIES = sorted(path.parent for path in Path(__file__).with_name("fixtures").glob("*/manifest.json"))
UPGRADE_METHODS = [
    "migrate",
    "restore",
    pytest.param("move", marks=pytest.mark.skipif(not SERVER_URL, reason="needs PostgreSQL to move to")),
]


class Release:
    def __init__(self, directory):
        self.directory = directory
        self.manifest = json.loads((directory / "manifest.json").read_text("utf-8"))
        self.proposals = self.manifest["proposals"]

    def read_compressed(self, name):
        return gzip.decompress((self.directory / f"{name}.gz").read_bytes())

    def create_installation(self, data_directory, database_url):
        """Return an installation with this release's secrets and clock, and no data yet."""
        data_directory.mkdir()
        for variable, secret in self.manifest["secrets"].items():
            (data_directory / variable.removeprefix("SAYSO_").lower()).write_text(secret)
        installation = Installation(data_directory, database_url)
        installation.set_clock(datetime.fromisoformat(self.manifest["generated_at"]) + timedelta(hours=1))
        return installation

    def write_backup(self, directory):
        path = directory / "release.backup"
        path.write_bytes(self.read_compressed("backup"))
        return path

    def write_sqlite_database(self, installation):
        (installation.data_directory / "sayso.sqlite3").write_bytes(self.read_compressed("sqlite.db"))

    def load_database(self, installation):
        """Give `installation` the database as this release left it."""
        if installation.database_url:
            with psycopg.connect(installation.database_url) as connection:
                connection.execute(self.read_compressed("postgresql.sql"))
        else:
            self.write_sqlite_database(installation)

    def prepare_upgrade(self, installation, method):
        """Put this release's data where `method` reads it, and return the arguments of the command that upgrades it."""
        if method == "restore":
            return ["restore", self.write_backup(installation.data_directory.parent), "--nothing-since"]
        if method == "move":
            self.write_sqlite_database(installation)
        else:
            self.load_database(installation)
        return [method]
