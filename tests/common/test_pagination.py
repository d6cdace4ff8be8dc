import pytest

from agents.models import User
from common.pagination import KeysetPaginator

COLUMNS = ("last_name", "first_name", "username")
KEYS = [(last, first, f"{last}{first}{index}") for last in "ab" for first in "xy" for index in range(2)]


@pytest.fixture
def users(db):
    User.objects.bulk_create(User(**dict(zip(COLUMNS, key, strict=True))) for key in KEYS)
    return User.objects.filter(last_name__in=["a", "b"])


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("limit", [1, 3, 8])
def test_pages_of_overlapping_querysets_list_each_row_once(users, descending, limit):
    paginator, querysets = KeysetPaginator(COLUMNS, descending), [users.filter(first_name="x"), users]
    rows, next_key = paginator.get_page(querysets, limit)
    while next_key:
        page, next_key = paginator.get_page(querysets, limit, next_key)
        assert page
        rows += page
    assert [user.username for user in rows] == [key[-1] for key in sorted(KEYS, reverse=descending)]


@pytest.mark.parametrize("descending", [False, True])
def test_backwards_filters_include_key_at_offset(users, descending):
    paginator = KeysetPaginator(COLUMNS, descending)
    for offset, key in enumerate(sorted(KEYS, reverse=descending)):
        assert paginator.find_key_at(users, offset) == key
        assert users.filter(*paginator.build_filters(key, backwards=True)).count() == offset + 1
    assert paginator.find_key_at(users, len(KEYS)) is None
