"""The admin pages for managers, cost centres and approver steps. All names are fictional."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agents.models import User
from approvals.admin.user_picker import MAX_SELECT_OPTIONS
from approvals.configuration.edits import get_entry
from approvals.models import CostCentre
from tests.support.browser import find_accessibility_violations
from tests.support.organisation import MANAGER, OWNER, create_organisation, propose_expense, set_steps

EDITOR_PATH = "policy/actions/pay_expense/"


@pytest.fixture(autouse=True)
def organisation(api):
    create_organisation(api)


def create_managers(count):
    """Create `count` users, each the manager of the next and the owner of a cost centre."""
    manager = None
    for number in range(count):
        manager = User.objects.create(username=f"user-{number}", manager=manager, is_staff=True)
        CostCentre.objects.create(code=f"C{number}", key=f"c{number}", owner=manager)


def test_cost_centre_is_added_changed_and_removed(admin_pages):
    page = admin_pages.open_page("pat", "cost-centres/add/")
    page = page.press_button("Save", code="R&D/1", owner="sam", budget="GBP 10,000", within="30d")
    assert "R&D/1 sam GBP 10,000.00 in 30 days" in page.text
    [path] = [link.removeprefix("/admin/") for link in page.links if "named/R" in link]
    admin_pages.open_page("pat", path).press_button("Save", owner="", budget="500")
    assert get_entry("cost_centres", "R&D/1") == {"code": "R&D/1", "budget": {"GBP": 500, "within": "30d"}}
    admin_pages.open_page("pat", path).press_button("Save", budget="")
    assert get_entry("cost_centres", "R&D/1") == {"code": "R&D/1"}
    assert "already exists" in admin_pages.open_page("pat", "cost-centres/add/").press_button("Save", code="d03").text
    admin_pages.open_page("pat", path).press_button("Remove")
    assert get_entry("cost_centres", "R&D/1") == {}


def test_manager_is_set_and_cleared_on_the_user_page(api, admin_pages):
    page = admin_pages.open_page("pat", f"people/{api.get_user('tom').pk}/")
    assert (page.get_field_value("manager"), "Manages jane Owns OPS" in page.text) == ("vera", True)
    assert "tom → jane → tom" in page.press_button("Save", manager="jane").text
    page.press_button("Save", manager="ivan@example.com")
    assert api.get_user("tom").manager.username == "ivan"
    admin_pages.open_page("pat", f"people/{api.get_user('tom').pk}/").press_button("Save", manager="")
    assert api.get_user("tom").manager is None


def test_spreadsheet_is_checked_and_imported(api, admin_pages):
    def upload(button, text):
        file = SimpleUploadedFile("people.csv", text.encode())
        return admin_pages.open_page("pat", "people/import/").press_button(button, file=file).text

    assert "Row 3: “zed” under “manager” for raj" in upload("Import", "username,manager\nkim,tom\nraj,zed\n")
    assert "would add 1 and change 1" in upload("Show", "username,manager\nkim,tom\nsam,kim\n")
    assert not User.objects.filter(username="kim").exists()
    assert "1 added, 1 changed" in upload("Import", "username,manager\nkim,tom\nsam,kim\n")
    assert api.get_user("sam").manager.username == "kim"


def test_editor_describes_tries_replays_and_saves_approver_steps(api, admin_pages):
    propose_expense(api)
    page = admin_pages.open_page("pat", EDITOR_PATH)
    assert "Always ask the requester's manager, then the cost centre's owner, in place of the default." in page.text
    trial = {"try-argument.amount": "300000", "try-argument.currency": "CNY", "try-requested_by": "jane"}
    text = page.press_button("Try", {**trial, "try-argument.cost_centre": "D03"}).text
    assert "ask tom (as the requester's manager), then lena (as the cost centre's owner), then 1 person in cont" in text
    assert "There is no cost centre “D3”" in page.press_button("Try", {**trial, "try-argument.cost_centre": "D3"}).text
    assert "other approvers" not in page.press_button("Review", title="Pay").text
    review = page.press_button("Review", {"rule0-steps1-approver": "", "rule0-steps1-queue": "controllers"})
    assert "1 would have had other approvers" in review.text
    review.press_button(review.buttons[-2])
    assert get_entry("actions", "pay_expense")["rules"][0]["steps"] == [MANAGER, {"queue": "controllers"}]


def test_query_counts_and_option_counts_do_not_grow_with_the_organisation(api, admin_pages):
    user_path = f"people/{api.get_user('jane').pk}/"
    pages = [("pat", path) for path in (EDITOR_PATH, user_path, "cost-centres/", "cost-centres/named/D03/")]
    pages += [("pat", "people/"), ("pat", "agents/add/"), ("pat", "covers/"), ("tom", "covers/"), ("tom", "")]

    def count_queries():
        with CaptureQueriesContext(connection) as queries:
            propose_expense(api)
            for username, path in pages:
                assert admin_pages.open_page(username, path).html.count('<option value="user-') == 0
        return len(queries)

    count_queries()  # This issues the key and fills the caches.
    expected_count = count_queries()
    create_managers(MAX_SELECT_OPTIONS + 1)
    assert count_queries() == expected_count


def test_deputy_search_lists_only_eligible_users(api):
    results = api.create_admin_client("tom").get("/admin/covers/deputies/", {"q": "A"}).json()["results"]
    assert [result["value"] for result in results] == ["ivan", "lena", "max", "mei", "noor", "omar", "vera"]
    assert api.create_admin_client("sam").get("/admin/covers/deputies/").json()["results"] == []


@pytest.mark.django_db(transaction=True)
def test_browser_suggests_users_and_hides_the_queue_of_an_approver_step(api, open_browser_page):
    create_managers(MAX_SELECT_OPTIONS + 1)
    set_steps(api, OWNER, {"queue": "controllers"})
    page = open_browser_page(api.get_user("pat"), "/admin/cost-centres/named/D03/")
    page.get_by_label("Owner").fill("user-10")
    page.locator("datalist option[value=user-100]").wait_for(state="attached")
    assert page.locator("datalist option").count() == 2
    for path in ("cost-centres/", "cost-centres/named/D03/", "people/import/", EDITOR_PATH):
        page.goto(f"/admin/{path}")
        assert find_accessibility_violations(page) == []
    assert [field.is_visible() for field in page.get_by_label("In the queue").all()[-2:]] == [False, True]
