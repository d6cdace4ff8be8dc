"""Erasing the bodies of events."""

from collections.abc import Collection

from django.db.models import Q

from audit.chain.sealing import seal_events
from audit.event_rows import disable_index
from audit.models import PROPOSAL_EVENT_FILTER, Event
from common.db.statements import require_transaction
from sayso.logformat import ERASURE_EVENT


def erase_event_bodies(*, subjects: Collection[str]) -> None:
    """Clear the bodies of the proposals `subjects`, and the salts, without which a hash cannot confirm a guess.

    The triggers allow this only after an erasure event for each subject.
    """
    require_transaction()
    seal_events()  # A body must be hashed before it is erased.
    is_erasable = disable_index(PROPOSAL_EVENT_FILTER & Q(body__isnull=False) & ~Q(name=ERASURE_EVENT))
    Event.objects.filter(is_erasable, subject__in=subjects).update(body=None, salt=None)
