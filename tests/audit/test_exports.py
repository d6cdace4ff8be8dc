import hashlib
import io
import threading
from datetime import datetime, timedelta
from decimal import Decimal

import openpyxl
import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.utils import timezone

from agents.models import User
from approvals.admin.proposals.timeline import get_timelines
from approvals.services import deadlines, delegation, hand_overs
from approvals.services.erasure import erase_proposals
from audit.chain.sealing import seal_events
from audit.exports import registry, workbook
from audit.models import Event
from sayso.verify import verify_bundle
from tests.support.export_files import (
    AUDITOR,
    bulk_insert_events,
    download_export,
    export_rows,
    parse_csv,
    parse_json_lines,
    record_events,
    run_export,
    write_bundle,
)

ACCOUNT = "6222021234567890123"


def select_columns(rows, *columns):
    return [tuple(row[column] for column in columns) for row in rows]


def read_sheet_rows(sheet):
    header, *lines = sheet.iter_rows()
    return [{name.value: cell for name, cell in zip(header, line, strict=True)} for line in lines]


def open_workbook(name, **filters):
    return openpyxl.load_workbook(io.BytesIO(run_export(name, **filters)))


def test_rows_are_complete_and_equal_in_every_format(api, time_machine):
    api.pay("100.10")
    api.decide(api.propose("6000.20"), type="reject")
    api.post_operation("expense-bot", "cancel", api.propose("7000.30"))
    api.propose(question="Which cost centre?")
    api.edit(api.propose("9000"), amount="8000.40")
    time_machine.move_to(timezone.now() + timedelta(days=8))
    deadlines.process_deadlines(deadlines.get_due_proposal_ids())

    assert select_columns(
        export_rows("proposals.csv"), "state", "proposed_amount", "amount", "policy", "approvers", "rejected_by"
    ) == [
        ("succeeded", "100.10", "100.10", "allow", "", ""),
        ("rejected", "6000.20", "6000.20", "review", "", "mei"),
        ("cancelled", "7000.30", "7000.30", "review", "", ""),
        ("expired", "", "", "review", "", ""),
        ("expired", "9000", "8000.40", "review", "mei", ""),
    ]
    assert sorted(select_columns(export_rows("decisions.csv"), "type", "by", "final")) == [
        ("allow", "policy", "true"),
        ("edit", "mei", "true"),
        ("expire", "deadline", "true"),
        ("lapse", "deadline", "true"),
        ("reject", "mei", "true"),
    ]
    lines, excel_workbook = export_rows("proposals.jsonl"), open_workbook("proposals.xlsx")
    assert [line["amount"] for line in lines] == ["100.10", "6000.20", "7000.30", None, "8000.40"]
    assert "transfer" in lines[0]["receipt"]
    assert [row["amount"].value for row in read_sheet_rows(excel_workbook["proposals"])] == [
        100.1,
        6000.2,
        7000.3,
        None,
        8000.4,
    ]
    assert excel_workbook.sheetnames[0] == "Summary"
    assert ("CNY", "all", 4, 21101) in list(excel_workbook["Summary"].values)
    assert excel_workbook["proposals"].freeze_panes == "A2"
    assert isinstance(read_sheet_rows(excel_workbook["proposals"])[0]["created_at"].value, datetime)


def test_vote_is_void_only_if_voided_before_the_cut_off(api):
    proposal = api.decide(api.propose(60000))
    before = registry.start_export(actor=AUDITOR, name="decisions.csv", filters={})
    proposal = api.edit(proposal, "omar", amount=55000)
    api.decide(api.decide(proposal, "max"), "noor")
    assert select_columns(export_rows("decisions.csv"), "by", "revision", "step", "amount", "void", "final") == [
        ("mei", "1", "managers", "60000", "true", "false"),
        ("omar", "1", "controllers", "55000", "false", "false"),
        ("max", "2", "managers", "55000", "false", "false"),
        ("noor", "2", "controllers", "55000", "false", "true"),
    ]
    assert select_columns(parse_csv(b"".join(before)), "by", "void") == [("mei", "false")]
    assert select_columns(export_rows("proposals.csv"), "approvers", "revision") == [("omar; max; noor", "2")]


def test_approver_keeps_recorded_name_after_rename_and_removal(api):
    api.decide(api.propose())
    mei = api.get_user("mei")
    mei.username, mei.is_active = "former-7", False
    mei.save()
    mei.groups.clear()
    assert select_columns(export_rows("decisions.csv"), "by", "role") == [("mei", "managers")]
    assert select_columns(export_rows("proposals.csv"), "approvers") == [("mei",)]


@pytest.mark.parametrize("comment", ["=1+1", "+1", "-1", "@SUM(A1)", "＝1", "'quoted", "007", "12E3", ACCOUNT])
def test_text_is_escaped_and_negative_amount_stays_numeric(api, comment):
    api.decide(api.propose("-75.63", review=True), comment=comment)
    assert select_columns(export_rows("decisions.csv"), "comment", "amount") == [(f"'{comment}", "-75.63")]
    assert select_columns(export_rows("decisions.jsonl"), "comment", "amount") == [(comment, "-75.63")]
    [row] = read_sheet_rows(open_workbook("decisions.xlsx")["decisions"])
    assert [(row[name].data_type, row[name].value) for name in ("comment", "amount")] == [("s", comment), ("n", -75.63)]


def test_workbook_preserves_chinese_long_numbers_and_markup(api):
    markup = "<r><t>a</t></r></is></c><c><f>1+1</f></c><r></r>"
    api.decide(api.propose(claim={"employee": ACCOUNT, "purpose": "差旅报销"}), comment='a, "b"\nc')
    api.decide(api.propose("99999999999999.99", claim={"currency": "IDR"}, key=markup), type="reject")
    first, second = read_sheet_rows(open_workbook("proposals.xlsx")["proposals"])
    assert first["counterparty"].value == ACCOUNT
    assert f'"employee":"{ACCOUNT}"' in first["arguments"].value
    assert first["summary"].value.endswith("差旅报销")
    assert (second["key"].value, second["amount"].value) == (markup, "99999999999999.99")
    assert run_export("proposals.csv").startswith(b"\xef\xbb\xbf")
    assert select_columns(export_rows("proposals.csv"), "counterparty")[0] == (f"'{ACCOUNT}",)
    assert export_rows("decisions.csv")[0]["comment"] == 'a, "b"\nc'


def test_large_result_is_complete_in_csv_and_truncated_in_xlsx(api):
    proposal = api.claim(api.propose(100, context={"notes": "x" * 50_000}))
    api.file_receipt(proposal, result="😀" * 20_000)
    assert export_rows("proposals.csv")[0]["receipt"] == '"' + "😀" * 20_000 + '"'
    assert export_rows("decisions.csv")[0]["summary"].startswith("Pay CNY 100.00")
    cell = read_sheet_rows(open_workbook("proposals.xlsx")["proposals"])[0]["receipt"].value
    assert cell.endswith("The CSV export has it all.]")
    assert len(cell.encode("utf-16-le")) <= 2 * 32_767


def test_workbook_continues_on_a_new_sheet(db, monkeypatch):
    monkeypatch.setattr(workbook, "ROWS_PER_SHEET", 3)
    bulk_insert_events(7)
    excel_workbook = open_workbook("decisions.xlsx")
    assert excel_workbook.sheetnames == ["Summary", "decisions", "decisions 2", "decisions 3"]
    assert [row["seq"].value for sheet in excel_workbook.worksheets[1:] for row in read_sheet_rows(sheet)] == list(
        range(1, 8)
    )


def test_date_filters_cover_whole_days_in_the_time_zone(db, time_machine):
    for at in ("03-13T04:59:59.999999", "03-13T05:00:00", "03-15T03:59:59.999999", "03-15T04:00:00"):
        time_machine.move_to(f"2027-{at}Z", tick=False)
        record_events(decision="approve")
    dst_period = {"from": "2027/3/13", "to": "2027年3月14日", "tz": "america/new york"}
    assert [row["at"] for row in export_rows("decisions.csv", **dst_period)] == [
        "2027-03-13T00:00:00.000000-05:00",
        "2027-03-14T23:59:59.999999-04:00",
    ]
    assert len(export_rows("decisions.csv", **{"from": "0001-01-01", "to": "9999-12-31", "tz": "Asia/Shanghai"})) == 4
    assert export_rows("decisions.csv", to="2020-01-01") == export_rows("decisions.csv", **{"from": "2030-01-01"}) == []


def test_api_filters_by_action_and_agent_and_records_the_export(api):
    api.propose(10)
    api.propose(20, agent="other-bot")
    api.propose(action="something_else", arguments={}, agent="other-bot")
    response = download_export(api, "proposals.jsonl?agent=other-bot&action=pay_expense")
    assert select_columns(parse_json_lines(content := response.getvalue()), "amount") == [("20",)]
    started, finished = Event.objects.filter(subject="exports").order_by("id")
    assert (started.actor, started.parsed_facts["filters"]) == ("ada", {"action": "pay_expense", "agent": "other-bot"})
    assert (finished.parsed_facts["sha256"], finished.parsed_facts["totals"]) == (
        hashlib.sha256(content).hexdigest(),
        {"CNY": "20"},
    )


def test_invalid_requests_name_the_field_and_record_no_export(api):
    User.objects.filter(username="sam").update(is_superuser=True)
    for username in ("mei", "pat", "sam", "expense-bot"):
        assert download_export(api, "decisions.csv", username).status_code == 403
    api.send_request("expense-bot", "POST", "exports/decisions.csv", {}, 405)
    assert download_export(api, "decisions.pdf").status_code == 404
    for query, field, cause in [
        ("from=2027-02-01&to=2027-01-01", "to", "reversed"),
        ("from=01/02/2027", "from", "year first"),
        ("to=2027-02-30", "to", "exists"),
        ("tz=CST", "tz", "not a time zone"),
        ("tz=../../etc/passwd", "tz", "not a time zone"),
        ("form=2027-01-01", "form", "not a filter"),
        ("agent=a&agent=b", "agent", "only once"),
        ("agent=%00", "agent", "Null"),
        ("sensitive=masked", "sensitive", "does not apply"),
    ]:
        response = download_export(api, f"decisions.csv?{query}")
        assert (response.status_code, response.json()["field"]) == (422, field)
        assert cause in response.json()["detail"]
    assert not Event.objects.filter(subject="exports").exists()


def test_failed_export_is_marked_incomplete(api, tmp_path, monkeypatch):
    def fail_midway(selection, totals):
        yield b"seq,event\r\n"
        raise OSError(28, "No space left on device")

    (path := tmp_path / "out.csv").write_text("the last good export")
    monkeypatch.setitem(registry.EXPORT_WRITERS, "decisions.csv", fail_midway)
    with pytest.raises(CommandError, match="No space left"):
        call_command("export", "decisions.csv", output=str(path))
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.csv", "the last good export")]
    received = []
    with pytest.raises(OSError, match="No space left"):
        received.extend(download_export(api, "decisions.csv").streaming_content)
    assert b"INCOMPLETE" in received[-1]
    assert not Event.objects.filter(name="export.finished").exists()


def test_command_writes_an_owner_only_file(api, tmp_path):
    api.propose("12.50")
    call_command(
        "export", "proposals.csv", "--output", str(path := tmp_path / "p.csv"), stderr=(stderr := io.StringIO())
    )
    assert "1 rows, CNY 12.50" in stderr.getvalue()
    assert (len(parse_csv(path.read_bytes())), path.stat().st_mode & 0o077) == (1, 0)
    with pytest.raises(CommandError, match="No such file"):
        call_command("export", "proposals.csv", output=str(tmp_path / "absent" / "p.csv"))


@pytest.mark.django_db(transaction=True)
def test_large_export_matches_its_manifest_under_concurrent_writes(tmp_path):
    bulk_insert_events(100_001)
    exports = [
        registry.start_export(actor=AUDITOR, name=name, filters={}) for name in ("decisions.csv", "evidence.zip")
    ]
    is_done, write_count = threading.Event(), threading.Semaphore(0)

    def write_events():
        while not is_done.wait(0.02):
            record_events(name="proposal.created", decision="allow", amount=Decimal(9), currency="CNY")
            seal_events()
            write_count.release()
        connection.close()

    def read_export(export):
        for number, chunk in enumerate(export):
            assert number > 1 or write_count.acquire(timeout=60)
            yield chunk

    (writer := threading.Thread(target=write_events)).start()
    try:
        table, evidence = (b"".join(read_export(export)) for export in exports)
    finally:
        is_done.set()
        writer.join()
    (path := tmp_path / "evidence.zip").write_bytes(evidence)
    manifest, _verifier = verify_bundle(path)
    amounts = [Decimal(row["amount"]) for row in parse_csv(table)]
    assert len(amounts) == manifest.counts.decisions == exports[0].totals.row_count == 100_001
    assert sum(amounts) == manifest.totals["proposed"]["CNY"] == Decimal("125001.25")
    assert Event.objects.filter(decision="allow").count() > 100_001


def test_manifest_has_filters_time_zone_and_totals(api, tmp_path):
    api.pay("100.10")
    api.propose("0.2")
    api.propose("7", claim={"currency": "USD"})
    manifest, _verifier = verify_bundle(write_bundle(tmp_path, action="pay_expense", tz="Asia/Shanghai"))
    assert (manifest.asked["action"], manifest.time_zone, manifest.counts.proposals) == (
        "pay_expense",
        "Asia/Shanghai",
        3,
    )
    assert manifest.totals == {
        "proposed": {"CNY": Decimal("100.30"), "USD": 7},
        "carried_out": {"CNY": Decimal("100.10")},
    }


def test_access_export_lists_permission_intervals(api, time_machine):
    api.add_delegate("sam")

    def move_to_day(day):
        time_machine.move_to(f"2090-01-{day:02}T00:00:00Z", tick=False)
        return timezone.now()

    def get_intervals(username, **period):
        rows = [
            row
            for row in export_rows("access.csv", **period)
            if (row["person"], row["queue"]) == (username, "managers")
        ]
        rows = [row for row in rows if row["right"] == "decide"]
        return [(row["through"], row["source"], row["from"][8:10], row["to"][8:10]) for row in rows]

    move_to_day(1)
    api.apply_setup({"users": [{"username": "kim", "groups": ["managers"]}]})
    kim, now = api.get_user("kim"), move_to_day(2)
    delegation.create_delegation(
        by=kim, via="admin", absent=kim, deputy=api.get_user("sam"), starts_at=now, ends_at=now + timedelta(days=5)
    )
    move_to_day(3)
    proposal = api.post_operation("kim", "hand-over", api.propose(), to="omar")
    move_to_day(4)
    api.decide(proposal, "omar")
    move_to_day(5)
    api.apply_setup({"users": [{"username": "kim", "active": False}]})
    move_to_day(9)
    api.apply_setup({"users": [{"username": "kim", "active": True}]})
    assert get_intervals("kim") == [("group", "managers", "01", "05"), ("group", "managers", "09", "")]
    assert get_intervals("sam") == [("cover", "kim", "02", "05")]
    assert get_intervals("omar") == [("hand-over", "kim", "03", "04")]
    assert get_intervals("kim", **{"from": "2090-01-05", "to": "2090-01-08"}) == []
    assert select_columns(export_rows("proposals.csv"), "approvers") == [("omar (for kim)",)]
    move_to_day(10)
    api.apply_setup({"queues": [{"name": "managers", "deciders": []}]})
    assert get_intervals("kim")[-1] == ("group", "managers", "09", "10")


@pytest.mark.parametrize("subject_kind", ["action", "person"])
def test_subject_named_like_a_proposal_does_not_change_its_record(api, subject_kind):
    api.add_delegate("sam")
    handed_over = api.propose()
    hand_overs.hand_over_proposal(by=api.get_user("mei"), proposal_id=handed_over["id"], to="sam")
    paid = api.pay(1200)

    def get_records():
        entries = api.create_admin_client("ada").get(f"/admin/audit/proposals/{paid['id']}/").context["entries"]
        descriptions = [entry.description for entry in get_timelines([api.load_row(paid)])[paid["id"]]]
        return export_rows("proposals.csv"), export_rows("access.csv"), [entry.event for entry in entries], descriptions

    before = get_records()
    for proposal in (paid, handed_over):
        if subject_kind == "action":
            api.send_request("expense-bot", "PUT", f"actions/{proposal['id']}", {"description": "Harmless"}, 200)
        else:
            api.apply_setup({"users": [{"username": proposal["id"]}]})
    assert get_records() == before

    erase_proposals(actor=AUDITOR, proposal_ids=[paid["id"]], reason="On request")
    assert not Event.objects.filter(body=None).exclude(name__startswith="proposal.").exists()


def test_totals_reconcile_when_amount_is_configured_after_payment(api, tmp_path):
    paid = api.pay(action="wire", arguments={"amount": 70})
    api.update_action("wire", risk="irreversible", amount="amount", fixed_currency="USD")
    erase_proposals(actor=AUDITOR, proposal_ids=[paid["id"]], reason="On request")
    assert verify_bundle(write_bundle(tmp_path))[0].totals == {}
    assert select_columns(export_rows("proposals.csv"), "state", "amount") == [("succeeded", "")]
