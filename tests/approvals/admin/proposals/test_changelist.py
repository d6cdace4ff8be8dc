from urllib.parse import urlencode

import pytest

from approvals.admin.proposals import changelist, pagination


def get_ids(*proposals):
    return [proposal["id"] for proposal in proposals]


def collect_rows(admin_pages, query, username="mei"):
    """Return the row ids of every page of `query`."""
    page = admin_pages.open_page(username, query)
    next_links = [
        link for link in page.links if link.startswith("/admin/?") and "after=" in link and 'rel="next"' in page.html
    ]
    return page.row_ids + (
        collect_rows(admin_pages, next_links[0].removeprefix("/admin/"), username) if next_links else []
    )


def test_inbox_orders_by_priority_then_deadline_across_queues(api, admin_pages):
    api.update_action("soon", queue="default", timeout="1h")
    low, normal = api.propose(priority="low"), api.propose()
    soon, urgent = api.propose(action="soon", arguments={}), api.propose(priority="urgent")
    assert admin_pages.open_page().row_ids == get_ids(urgent, soon, normal, low)
    assert admin_pages.open_page(path="?priority=low").row_ids == get_ids(low)
    for query in ("?queue=default", "?action=soon"):
        assert admin_pages.open_page(path=query).row_ids == get_ids(soon)


def test_tabs_list_matching_proposals(api, admin_pages):
    waiting, barred, decided = api.propose(), api.propose(requested_by="mei"), api.decide(api.propose())
    auto_approved = api.propose(100)
    assert admin_pages.open_page().row_ids == get_ids(waiting)
    assert admin_pages.open_page(path="?tab=queues").row_ids == get_ids(waiting, barred)
    assert admin_pages.open_page(path="?tab=decided").row_ids == get_ids(decided)
    assert (
        admin_pages.open_page(path="?tab=all").row_ids
        == admin_pages.open_page("ada").row_ids
        == get_ids(auto_approved, decided, barred, waiting)
    )
    assert admin_pages.open_page(path="?tab=all&state=approved").row_ids == get_ids(auto_approved, decided)
    assert [admin_pages.open_page("sam", f"?tab={tab}").row_ids for tab in changelist.TABS] == [[]] * 4


@pytest.mark.parametrize("scan_limit", [2, 5, 100])
def test_pagination_lists_each_proposal_once_for_any_scan_limit(api, admin_pages, monkeypatch, scan_limit):
    monkeypatch.setattr(pagination, "SCAN_LIMIT", scan_limit)
    monkeypatch.setattr(changelist, "PAGE_SIZE", 3)
    proposals = [
        api.propose(action="send", arguments={"n": index}) if index % 3 else api.propose() for index in range(8)
    ]
    assert collect_rows(admin_pages, "") == get_ids(*proposals)
    assert collect_rows(admin_pages, "?tab=all") == get_ids(*proposals)[::-1]
    assert collect_rows(admin_pages, "?action=pay_expense") == get_ids(*proposals[::3])
    for proposal in proposals:
        api.decide(proposal)
    assert collect_rows(admin_pages, "?tab=decided") == get_ids(*proposals)[::-1]


def test_waiting_count_stops_at_limit(api, admin_pages, monkeypatch):
    monkeypatch.setattr(changelist, "MAX_WAITING_COUNT", 2)
    for _ in range(3):
        api.propose()
    assert "For me 2+" in admin_pages.open_page().text


def test_search_matches_text_and_amounts(api, admin_pages):
    api.propose()
    expected = api.propose("6420.50", claim={"employee": "王五", "purpose": "100% of a fair stand", "invoice": "X-77"})
    for query in ("王五", "FAIR stand", "6,420.5", "6420.50", "X-77", "100%25"):
        assert admin_pages.open_page(path=f"?q={query}").row_ids == get_ids(expected)


def test_search_reports_scan_limit_and_finds_exact_identifiers(api, admin_pages, monkeypatch):
    monkeypatch.setattr(pagination, "SCAN_LIMIT", 2)
    old = api.pay(claim={"employee": "Li Si", "invoice": "OLD-1", "purpose": "a boat"}, key="k/1", run="run 1")
    for _ in range(3):
        api.propose()
    first_page = admin_pages.open_page(path="?tab=all&q=boat")
    assert first_page.row_ids == [] and "Keep looking" in first_page.text and "Nothing matches" not in first_page.text
    assert collect_rows(admin_pages, "?tab=all&q=boat") == get_ids(old)
    for identifier in ("old 1", "li si", "k/1", "run 1", old["id"], old["url"]):
        assert admin_pages.open_page(path=f"?q={identifier}").row_ids == get_ids(old)


def test_malformed_query_string_returns_list(api):
    client = api.create_admin_client("mei")
    queries = ["after=x", f"after={'9' * 30}_1", "q=%00", "q=1e99", "state=no&priority=no"]
    statuses = {client.get(f"/admin/?tab={tab}&{query}").status_code for tab in changelist.TABS for query in queries}
    assert statuses == {200}


def test_batch_decides_only_listed_revisions(api, admin_pages):
    unchanged, revised = api.propose(6000), api.propose(7000)
    confirmation = admin_pages.open_page().press_button("Approve several")
    assert "Total in CNY CNY 13,000.00" in confirmation.text
    added_later = api.propose(8000)
    api.post_operation(
        "expense-bot", "revisions", revised, revision=1, arguments={**revised["arguments"], "amount": 9000}
    )
    outcome = confirmation.press_button("Approve 2 proposals")
    states = [api.get_proposal(proposal)["state"] for proposal in (unchanged, revised, added_later)]
    assert states == ["approved", "pending", "pending"]
    assert "You approved 1 proposal." in outcome.text and "now at revision 2" in outcome.text


def test_batch_lists_skipped_proposals_and_totals_by_currency_and_sign(api, admin_pages):
    api.apply_setup({"queues": [{"name": "managers", "limit": None}]})
    eligible = [api.propose(6000), api.propose(-6000), api.propose("10.10", claim={"currency": "usd"})]
    ineligible = {
        "It is flagged": api.propose(arguments=eligible[0]["arguments"]),
        "It is a question": api.propose(question="Which?"),
        "acting for you": api.propose(requested_by="mei"),
        "amount cannot be read": api.propose("1,200"),
    }
    page = admin_pages.open_page().press_button(
        "Approve several", picked=[*get_ids(*eligible, *ineligible.values()), "nonsense"]
    )
    assert "Total in CNY CNY 6,000.00 Negative amounts in CNY CNY -6,000.00 Total in USD USD 10.10" in page.text
    assert all(reason in page.text.partition("Left out")[2] for reason in ineligible)
    page.press_button("Approve 3 proposals")
    decision_counts = [len(api.get_proposal(proposal)["decisions"]) for proposal in [*eligible, *ineligible.values()]]
    assert decision_counts == [1] * 3 + [0] * 4


def test_batch_rejection_requires_comment(api, admin_pages):
    proposals = [api.propose(), api.propose()]
    error_page = admin_pages.open_page().press_button("Reject several").press_button("Reject 2")
    assert error_page.status == 422
    assert "You rejected 2 proposals." in error_page.press_button("Reject 2", comment="The budget is closed.").text
    assert all("The budget is closed." in api.get_proposal(proposal)["message"] for proposal in proposals)


def test_batch_exceeds_waiting_count_limit_and_reports_truncation(api, admin_pages, monkeypatch, settings):
    monkeypatch.setattr(changelist, "MAX_WAITING_COUNT", 2)
    monkeypatch.setattr(changelist, "PAGE_SIZE", 2)
    settings.SAYSO_MAX_BATCH = 4
    for _ in range(4):
        api.propose()
    complete = admin_pages.open_page().press_button("Approve several")
    assert "Approve 4 proposals" in complete.buttons and "The rest stays" not in complete.text
    api.propose()
    truncated = admin_pages.open_page().press_button("Approve several")
    assert "Approve 4 proposals" in truncated.buttons and "The rest stays" in truncated.text


@pytest.mark.parametrize(
    ("term", "is_match"),
    [("emp", False), ("invoice", False), ("memo", False), ("a+b(", True), ("差旅", True), ("77", True), ("tail", True)],
)
def test_search_matches_argument_values_but_not_names(api, admin_pages, term, is_match):
    arguments = {"employee": "Li Si", "invoice": "x", "memo": 'A+B( 差旅 tail": x', "nights": 77, "zone": "z"}
    proposal = api.propose(claim=arguments)
    assert admin_pages.open_page(path="?" + urlencode({"q": term})).row_ids == (get_ids(proposal) if is_match else [])


def test_split_warning_appears_only_when_earlier_payments_exceed_limit(api, admin_pages):
    single = api.propose(12000)
    assert (
        "no earlier proposal adds to it" in admin_pages.open_detail(single).text
        and "Possible split" not in admin_pages.open_page().text
    )
    _first, last = (api.propose(4000, claim={"employee": "Li Si"}) for _ in range(2))
    assert "it comes to CNY 8,000.00" in admin_pages.open_detail(last).text
    assert admin_pages.open_page().text.count("Possible split") == 1
