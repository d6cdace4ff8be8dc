"""The warnings on the review page of a policy change."""

EDITOR_PATH = "policy/actions/pay_expense/"


def test_review_warns_of_free_limit_above_total_limit(api, admin_pages):
    assert "passes nothing above" not in admin_pages.open_page("pat", EDITOR_PATH).text
    review = admin_pages.open_page("pat", EDITOR_PATH).press_button("Review", {"rule0-when0-value": "CNY 20,000"})
    assert "“small” passes nothing above CNY 10,000.00, since “split claims” stops that" in review.text


def test_review_counts_existing_group_members_as_deciders_of_new_queue(api, admin_pages):
    def get_review_text():
        return admin_pages.open_page("pat", EDITOR_PATH).press_button("Review", {"rule3-steps1-queue": "board"}).text

    assert "which has 0 deciders" in get_review_text()
    api.apply_setup({"users": [{"username": name, "groups": ["board"]} for name in ("omar", "noor")]})
    assert "cannot be reached" not in get_review_text() and "Nobody decides" not in get_review_text()
