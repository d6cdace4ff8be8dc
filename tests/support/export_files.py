"""Helpers that run exports, parse their files and insert events."""

import csv
import io
import json
import zipfile

from django.db import connection, transaction
from django.test import Client
from django.utils import timezone

from audit.exports.registry import start_export
from audit.log import Actor, record_event
from audit.models import Event

AUDITOR = Actor("person", "ada", "api", "auditors")


def run_export(name, **filters):
    return b"".join(start_export(actor=AUDITOR, name=name, filters=filters))


def download_export(api, path, username="ada"):
    return Client().get(f"/api/v1/exports/{path}", headers={"Authorization": f"Bearer {api.get_key(username)}"})


def export_rows(name, **filters):
    parse = parse_csv if name.endswith(".csv") else parse_json_lines
    return parse(run_export(name, **filters))


def parse_csv(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def parse_json_lines(content):
    return [json.loads(line) for line in content.splitlines()]


def write_bundle(directory, name="evidence.zip", **filters):
    (path := directory / name).write_bytes(run_export("evidence.zip", **filters))
    return path


def read_zip_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def record_events(count=1, name="proposal.noted", actor=AUDITOR, subject="a-proposal", **details):
    with transaction.atomic():
        return [record_event(name, actor=actor, subject=subject, **{"body": {"n": n}, **details}) for n in range(count)]


def bulk_insert_events(count):
    """Insert `count` creation events for allowed proposals of CNY 1.25, bypassing the services."""
    with connection.cursor() as cursor:
        cursor.execute(
            """WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < %s)
            INSERT INTO audit_event (at, name, actor_kind, actor, actor_role, via, subject, agent, action, state,
                decision, amount, magnitude, currency, facts, body)
            SELECT %s, 'proposal.created', 'agent', 'bulk-bot', '', 'api',
                '00000000-0000-0000-0000-' || (100000000000 + %s + n),
                'bulk-bot', 'bulk', 'approved', 'allow', '1.25', 12500, 'CNY', '{}', '{}' FROM numbers""",
            [count, connection.ops.adapt_datetimefield_value(timezone.now()), Event.objects.count()],
        )
