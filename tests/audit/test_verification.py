import json
import random
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from audit.chain import signing
from audit.chain.sealing import seal_events
from audit.chain.verification import verify_log
from audit.event_rows import iter_sealed_events
from audit.log import Actor
from audit.models import Checkpoint, Event
from sayso import logformat
from sayso.verify import VerificationError, main, verify_bundle
from tests.support.export_files import parse_json_lines, read_zip_members, record_events, write_bundle, write_zip
from tests.support.triggers import disable_triggers


@pytest.fixture(autouse=True)
def sealed_log(db):
    """Seal twelve events, with a checkpoint for every four."""
    for agent in ("one-bot", "two-bot", "one-bot"):
        record_events(4, agent=agent)
        seal_events()


def filter_by_seq(seq):
    return Event.objects.filter(seq=seq)


def swap_events():
    filter_by_seq(5).update(seq=99)
    filter_by_seq(6).update(seq=5)
    filter_by_seq(99).update(seq=6)


def insert_event():
    for seq in range(12, 5, -1):
        filter_by_seq(seq).update(seq=seq + 1)
    forged = filter_by_seq(5).get()
    forged.id, forged.seq = 10**9, 6
    forged.save(force_insert=True)


def rewrite_chain():
    """Alter one event and recompute every link, which needs no signing key."""
    filter_by_seq(6).update(actor="someone else")
    link = logformat.GENESIS_LINK
    for event in list(iter_sealed_events(Event.objects.order_by("seq"))):
        link = event.compute_link(link)
        filter_by_seq(event.seq).update(link=link)


def rewrite_with_checkpoints():
    rewrite_chain()
    for last in (8, 12):
        Checkpoint.objects.filter(last=last).update(
            link=filter_by_seq(last).get().link, previous=filter_by_seq(last - 4).get().link
        )


def unseal_events():
    Checkpoint.objects.all().delete()
    Event.objects.update(seq=None)


TAMPERING = {
    "header altered": (lambda: filter_by_seq(6).update(amount=1), "Event 6 was altered"),
    "facts altered": (lambda: filter_by_seq(6).update(facts='{"a":1}'), "Event 6 was altered"),
    "body altered": (lambda: filter_by_seq(6).update(body='{"n":7}'), "body of event 6 was altered"),
    "body removed": (lambda: filter_by_seq(6).update(body=None, salt=None), "event 6 is gone, but no erasure"),
    "removed": (lambda: filter_by_seq(6).delete(), "Event 6 is missing"),
    "first removed": (lambda: filter_by_seq(1).delete(), "Event 1 is missing"),
    "reordered": (swap_events, "Event 5 was altered, moved"),
    "inserted": (insert_event, "Event 6 was altered, moved or inserted"),
    "tail cut": (lambda: Event.objects.filter(seq__gt=10).delete(), "Event 11 is missing|event 11 was signed"),
    "rewritten": (rewrite_chain, "rewritten: events 5 to 8"),
    "rewritten with checkpoints": (rewrite_with_checkpoints, "events 5 to 8 is not signed"),
    "rewritten without checkpoints": (lambda: (rewrite_chain(), Checkpoint.objects.all().delete()), "covers event 1"),
}


@pytest.mark.parametrize("tampering", TAMPERING)
def test_database_tampering_is_reported_before_and_after_further_sealing(tampering, tmp_path):
    tamper, expected_error = TAMPERING[tampering]
    with disable_triggers():
        tamper()
    with pytest.raises(VerificationError, match=expected_error):
        verify_log()
    record_events(2)
    with pytest.raises(VerificationError, match=expected_error):
        verify_bundle(write_bundle(tmp_path))


def test_chain_resealed_with_another_key_fails_public_key_and_since_checks(tmp_path, capsys):
    trusted_key, earlier = signing.get_public_key(), write_bundle(tmp_path, "earlier.zip")
    with disable_triggers():
        filter_by_seq(6).update(actor="someone else")
        unseal_events()
    signing.get_key_file().write_text("a forger's secret")
    forged = str(write_bundle(tmp_path))
    assert main([forged]) == 0
    assert "unauthenticated" in capsys.readouterr().out
    assert main([forged, "--public-key", trusted_key]) == 1
    assert "signed by another key" in capsys.readouterr().err
    assert main([forged, "--since", str(earlier)]) == 1


def test_chain_resealed_with_the_same_key_fails_since_check(tmp_path):
    earlier = write_bundle(tmp_path, "earlier.zip")
    with disable_triggers():
        filter_by_seq(6).update(actor="someone else")
        unseal_events()
    with pytest.raises(VerificationError, match="rewritten at or before event 13"):
        verify_bundle(write_bundle(tmp_path), public_key=signing.get_public_key(), since=earlier)


@pytest.mark.parametrize(
    ("new_event_count", "expected_error"), [(0, "tail was cut off"), (20, "rewritten at or before")]
)
def test_truncation_with_checkpoints_fails_since_check(new_event_count, expected_error, tmp_path):
    earlier = write_bundle(tmp_path, "earlier.zip")
    with disable_triggers():
        Event.objects.exclude(seq__lte=8).delete()
        Checkpoint.objects.filter(last__gt=8).delete()
    record_events(new_event_count)
    with pytest.raises(VerificationError, match=expected_error):
        verify_bundle(write_bundle(tmp_path), since=earlier)


def test_monthly_bundles_are_continuous_across_an_empty_month(tmp_path, time_machine):
    for month in (1, 3, 4):
        time_machine.move_to(f"2090-0{month}-15T12:00:00Z")
        record_events(2)
        seal_events()
    time_machine.move_to("2090-06-01T12:00:00Z")
    months = [
        write_bundle(tmp_path, f"{month}.zip", **{"from": f"2090-0{month}-01", "to": f"2090-0{month}-28"})
        for month in (1, 2, 3, 4)
    ]
    assert [verify_bundle(later, since=earlier)[0].counts.events for earlier, later in pairwise(months)] == [0, 2, 2]
    with pytest.raises(VerificationError, match="events 15 to 16 are in neither"):
        verify_bundle(months[3], since=months[0])


def test_filtered_bundle_has_all_headers_and_only_selected_bodies(tmp_path):
    path = write_bundle(tmp_path, agent="two-bot")
    lines = parse_json_lines(read_zip_members(path)["events.jsonl"])
    assert [line["seq"] for line in lines] == list(range(1, 14))
    assert [line["seq"] for line in lines if "body" in line or "salt" in line] == [5, 6, 7, 8]
    assert verify_bundle(path)[0].counts.withheld == 9


def edit_line(files, line_number, **changes):
    lines = parse_json_lines(files["events.jsonl"])
    lines[line_number - 1] |= changes
    files["events.jsonl"] = "".join(json.dumps(line) + "\n" for line in lines)


@pytest.mark.parametrize(
    ("change", "expected_error"),
    [
        (lambda files: edit_line(files, 3, actor="x"), "Event 3 was altered"),
        (lambda files: edit_line(files, 3, body=None, salt=None), "event 3 is withheld, though the filters select"),
        (lambda files: edit_line(files, 3, body=None, erased=True), "no erasure was recorded"),
        (lambda files: edit_line(files, 3, approved_by="x"), "line 3, cannot be read"),
        (lambda files: edit_line(files, 3), "events.jsonl was altered"),
        (lambda files: files.update({"events.jsonl": files["events.jsonl"][:-40]}), "line 13, cannot be read"),
        (lambda files: files.update({"events.jsonl": b""}), "tail is cut off: event 1 "),
        (lambda files: files.update({"manifest.json": files["manifest.json"].replace(b"ada", b"eve")}), "signature"),
        (lambda files: files.update({"manifest.json": b"[" * 100_000}), "manifest.json cannot be read"),
        (lambda files: files.update({"decisions.csv": b"made up"}), "extra file"),
        (lambda files: files.pop("checkpoints.jsonl"), "has no checkpoints.jsonl"),
    ],
)
def test_bundle_tampering_is_reported(change, expected_error, tmp_path):
    files = read_zip_members(path := write_bundle(tmp_path))
    change(files)
    write_zip(path, files)
    with pytest.raises(VerificationError, match=expected_error):
        verify_bundle(path)


def test_corrupt_bundle_fails_without_a_traceback(tmp_path, capsys):
    path, rng = write_bundle(tmp_path), random.Random(1)
    original, content = path.read_bytes(), read_zip_members(path)
    for _ in range(400):
        offset = rng.randrange(len(original))
        path.write_bytes(
            original[:offset] + rng.choice([b"", rng.randbytes(1) + original[offset + 1 :], original[offset + 1 :]])
        )
        if main([str(path)]):
            assert capsys.readouterr().err.startswith("FAILED: ")
        else:
            assert read_zip_members(path) == content  # Only zip metadata was changed.
    assert main([str(tmp_path / "absent.zip")]) == 1
    assert "There is no file" in capsys.readouterr().err


def test_verify_command_runs_without_django_and_reads_a_key_file(tmp_path):
    (key := tmp_path / "key.txt").write_text(signing.get_public_key().upper() + "\r\n")
    script = "import sys; sys.modules['django'] = None; from sayso.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "verify", write_bundle(tmp_path), "--public-key", key]
    assert "whole and authentic" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_documented_verifier_accepts_a_bundle(tmp_path):
    documentation = (Path(__file__).parents[2] / "docs" / "log-format.md").read_text()
    script = re.search(r"```python\n(.*?)```", documentation, re.DOTALL)[1]
    record_events(actor=Actor("person", "李四", "api"))
    command = [sys.executable, "-c", script, write_bundle(tmp_path), signing.get_public_key()]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "signed up to event 14\n"
