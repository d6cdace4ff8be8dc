from datetime import UTC, datetime

import pytest
from django.template.loader import render_to_string
from django.utils import timezone, translation

from agents.heartbeat import record_heartbeat
from agents.models import User
from approvals.templatetags.display import format_timestamp


@pytest.mark.parametrize(("username", "sections"), [("mei", []), ("pat", ["Set-up"]), ("ada", ["Audit"])])
def test_navigation_lists_only_permitted_sections(admin_pages, username, sections):
    page = admin_pages.open_page(username)
    assert [name for name in ("Set-up", "Audit") if f'nav-heading">{name}<' in page.html] == sections
    assert {page.client.get(link).status_code for link in page.links if link.startswith("/admin/")} == {200}


def test_stock_model_pages_are_not_served_to_superuser(admin_pages):
    User.objects.filter(username="pat").update(is_superuser=True)
    assert {
        admin_pages.open_page("pat", path).status for path in ("auth/group/", "django_q/schedule/add/", "auth/")
    } == {404}


def test_error_pages_explain_next_step(api, admin_pages):
    assert "not for your role" in admin_pages.open_page("mei", "policy/").text
    assert "Nothing here" in admin_pages.open_page("mei", "nowhere/").text
    assert (
        "This form has expired"
        in admin_pages.open_detail(api.propose()).press_button("Approve CNY", csrfmiddlewaretoken="old").text
    )
    assert "whether your decision was recorded" in render_to_string("500.html")


def test_banner_is_displayed_while_heartbeat_is_stale(admin_pages):
    assert "Background jobs are not running" in admin_pages.open_page().text
    record_heartbeat()
    assert "Background jobs are not running" not in admin_pages.open_page().text


def test_format_timestamp_uses_active_language():
    with translation.override("zh-hans"), timezone.override("Asia/Shanghai"):
        assert format_timestamp(datetime(2027, 1, 3, 2, 5, tzinfo=UTC)) == "2027年1月3日 10:05 UTC+8"


def test_language_preference_overrides_accept_language(admin_pages):
    assert 'lang="zh-hans"' in admin_pages.open_page(**{"accept-language": "zh-CN"}).html
    admin_pages.open_page(path="preferences/").press_button("Save", language="en")
    assert 'lang="en"' in admin_pages.open_page(**{"accept-language": "zh-CN"}).html


def test_preferences_reject_unknown_time_zone(api, admin_pages):
    admin_pages.open_page(path="preferences/").press_button("Save", time_zone="Mars/Olympus")
    assert api.get_user("mei").time_zone == ""


@pytest.mark.parametrize(
    ("zone", "expected"),
    [
        ("UTC", "1 Jul 2027, 23:30 UTC"),
        ("Asia/Shanghai", "2 Jul 2027, 07:30 UTC+8"),
        ("Asia/Kolkata", "2 Jul 2027, 05:00 UTC+5:30"),
        ("America/Chicago", "1 Jul 2027, 18:30 UTC-5"),
    ],
)
def test_format_timestamp_uses_and_names_active_time_zone(zone, expected):
    with timezone.override(zone):
        assert format_timestamp(datetime(2027, 7, 1, 23, 30, tzinfo=UTC)) == expected


def test_admin_site_strips_nul_from_query_string_and_form_data(api, admin_pages):
    assert "mei@example.com" in admin_pages.open_page("pat", "people/?q=m%00ei").text
    admin_pages.open_page(path="preferences/").press_button("Save", time_zone="Asia/\0Shanghai")
    assert api.get_user("mei").time_zone == "Asia/Shanghai"


@pytest.mark.parametrize("path", ["agents/named/expense-bot%00/", "queues/named/%00/", "deliveries/webhooks/%00/"])
def test_admin_site_returns_404_for_nul_in_path(admin_pages, path):
    assert admin_pages.open_page("pat", path).status == 404
