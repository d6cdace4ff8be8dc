"""The `calendar` section and durations in working days, in the set-up file."""

import pytest

from approvals.configuration import edits
from approvals.configuration.apply import apply_configuration_text
from approvals.configuration.calendars import get_calendar_entry
from approvals.configuration.dump import dump_configuration_text, dump_sections
from approvals.configuration.errors import InvalidConfigurationError
from approvals.models import Queue
from audit.log import OPERATOR_ACTOR
from audit.models import Event

CALENDAR_YAML = "calendar: {country: gb, subdivision: England, holidays: [2027-12-31, 2027-12-24, 2027-12-24]}"
CALENDAR_ENTRY = {"country": "GB", "subdivision": "ENG", "holidays": ["2027-12-24", "2027-12-31"]}


def apply_text(text):
    return apply_configuration_text(text, actor=OPERATOR_ACTOR)


def build_rule_yaml(condition):
    return f"actions: [{{name: a, rules: [{{name: r, then: deny, when: [{{{condition}}}]}}]}}]"


def test_calendar_is_versioned_and_round_trips(api):
    [change] = apply_text(CALENDAR_YAML).changes
    assert "+ the calendar\n    + country: GB" in str(change)
    assert Event.objects.filter(name="policy.changed").count() == 2
    dumped = dump_configuration_text()
    assert apply_text(dumped).changes == []
    apply_text("calendar: {}")
    assert get_calendar_entry() == {}
    apply_text(dumped)
    assert get_calendar_entry() == CALENDAR_ENTRY


def test_other_changes_keep_the_calendar(api):
    apply_text(CALENDAR_YAML)
    apply_text("{queues: [{name: spare}], actions: [{name: spare}]}")
    edits.remove_action(actor=OPERATOR_ACTOR, name="spare", original={"name": "spare"})
    edits.remove_queue(actor=OPERATOR_ACTOR, queue=Queue.objects.get(name="spare"))
    assert get_calendar_entry() == CALENDAR_ENTRY


@pytest.mark.parametrize(
    "durations", [{}, {"timeout": "3d", "valid_for": "3d"}, {"timeout": "3wd", "valid_for": "5wd"}]
)
def test_only_stated_durations_are_stored_and_dumped(api, durations):
    api.update_action("restart", **durations)
    assert apply_text(dump_configuration_text()).changes == []
    assert edits.get_entry("actions", "restart") == {"name": "restart", **durations}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("calendar: {country: Narnia, subdivision: ENG}", "calendar's country “Narnia” is not known"),
        ("calendar: {country: GB, subdivision: XX}", "“XX” is not known in GB. Use one of: ENG, NIR, SCT, WLS."),
        ("calendar: {country: DK, subdivision: XX}", "no subdivisions for DK. Remove “XX”"),
        ("calendar: {subdivision: ENG}", "“ENG” needs a country"),
        ("calendar: {holidays: [2027-02-30]}", "holiday “2027-02-30” is not a date"),
        ("calendar: {holidays: [24/12/2027]}", "holiday “24/12/2027” is not a date"),
        ("calendar: {holidays: [20271224]}", "holiday “20271224” is not a date"),
        ("calendar: {holiday: [2027-12-24]}", "Did you mean “holidays”?"),
        ("calendar: GB", "“calendar” needs keys with values"),
        ("actions: [{name: a, timeout: 0wd}]", "“0wd” is out of range"),
        ("actions: [{name: a, timeout: 1001wd}]", "“1001wd” is out of range"),
        ("actions: [{name: a, retain_for: 5wd}]", "“5wd” counts working days, which cannot be used here"),
        (build_rule_yaml("field: count, op: '>', value: 1, within: 5wd"), "“5wd” counts working days"),
        (build_rule_yaml("field: working_day, op: '==', value: maybe"), "“working_day” is true or false"),
        (build_rule_yaml("field: attachments, op: '>', value: 0.5"), "a whole number, 0 or more"),
        (build_rule_yaml("field: attachments, op: '==', value: true"), "a whole number, 0 or more"),
        (build_rule_yaml("field: attachments, op: is set"), "attachments takes only"),
    ],
)
def test_invalid_entry_is_named_and_changes_nothing(api, text, expected_message):
    before = dump_sections()
    with pytest.raises(InvalidConfigurationError) as raised:
        apply_text(f"# Fictional.\n{text}")
    [issue] = raised.value.issues
    assert expected_message in issue.message
    assert (issue.line, dump_sections()) == (2, before)
