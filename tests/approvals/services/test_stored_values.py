"""`Proposal` tracks the stored value of each field, however the instance was loaded."""

import pytest

from approvals.models import Proposal


@pytest.fixture
def proposal(factory):
    return Proposal.objects.get(id=factory.propose().id)


def test_stored_values_are_correct_after_defer(proposal):
    deferred = Proposal.objects.defer("key", "run").get()
    assert [deferred.get_stored_value(name) for name in ("state", "queue_id")] == ["pending", "managers"]


def test_stored_value_of_an_assigned_deferred_field_is_read_from_the_row(proposal):
    deferred = Proposal.objects.only("id").get()
    deferred.priority = "urgent"
    assert deferred.get_stored_value("priority") == "normal"


def test_save_changed_fields_writes_only_assigned_fields_after_defer(proposal):
    deferred = Proposal.objects.defer("reason", "comment", "priority").get()
    assert deferred.priority == "normal"
    Proposal.objects.update(priority="low", description="Concurrent.")
    deferred.comment = "Changed."
    deferred.save_changed_fields()
    assert Proposal.objects.values_list("comment", "priority", "description").get() == (
        "Changed.",
        "low",
        "Concurrent.",
    )


def test_refresh_from_db_updates_stored_values(factory, proposal):
    factory.decide(proposal)
    proposal.refresh_from_db()
    assert proposal.get_stored_value("state") == "approved"


@pytest.mark.parametrize("fields", [None, ["alarm"]])
def test_save_changed_fields_writes_a_value_reverted_after_refresh(proposal, fields):
    Proposal.objects.update(alarm=True)
    proposal.refresh_from_db(fields=fields)
    proposal.alarm = False
    proposal.save_changed_fields()
    assert not Proposal.objects.get().alarm


def test_partial_refresh_keeps_other_changes_unsaved(proposal):
    Proposal.objects.update(queue="controllers")
    proposal.comment = "Changed."
    proposal.refresh_from_db(fields=["queue"])
    assert [proposal.get_stored_value(name) for name in ("queue_id", "comment")] == ["controllers", ""]


def test_save_changed_fields_writes_a_value_reverted_after_save(proposal):
    proposal.alarm = True
    proposal.save()
    proposal.alarm = False
    proposal.save_changed_fields()
    assert not Proposal.objects.get().alarm
