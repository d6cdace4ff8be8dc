from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client

from approvals.models import Proposal
from approvals.services import rate_limits


def test_waiting_limit_applies_per_agent(api, settings, rate_limit_clock):
    settings.SAYSO_MAX_WAITING_PER_AGENT = 3
    waiting = [api.propose() for _ in range(3)]
    assert api.propose(expect=429)["code"] == "too_many_waiting"
    assert Proposal.objects.count() == 3
    api.propose(agent="other-bot")
    assert api.propose(100)["state"] == "approved"
    assert api.propose(key=waiting[0]["key"], arguments=waiting[0]["arguments"], expect=200)
    api.decide(waiting[0])
    rate_limit_clock.now += rate_limits.RECOUNT_SECONDS
    api.propose()
    api.propose(expect=429)


def test_waiting_limit_applies_to_batch_items(api, settings):
    settings.SAYSO_MAX_WAITING_PER_AGENT = 2
    batch = [{"key": f"k{n}", "action": "pay_expense", "arguments": api.build_expense_arguments()} for n in range(4)]
    response = api.send_request("expense-bot", "POST", "proposals/batch", {"proposals": batch}, 200)
    assert [result["status"] for result in response["results"]] == [201, 201, 429, 429]


def test_waiting_limit_check_reuses_its_count(api, django_assert_num_queries):
    agent = api.get_agent()
    with django_assert_num_queries(1):
        for _ in range(400):
            rate_limits.require_waiting_capacity(agent=agent)


def test_rate_limit_sets_retry_after_and_applies_per_caller(api, settings, rate_limit_clock):
    settings.SAYSO_MAX_REQUESTS_PER_SECOND = 2
    statuses = [api.send_request("expense-bot", "GET", "proposals").status for _ in range(11)]
    assert statuses == [200] * 10 + [429]
    response = api.create_key_client("expense-bot").get("/api/v1/proposals")
    assert (response.json()["code"], response["Retry-After"]) == ("too_many_requests", "1")
    api.send_request("other-bot", "GET", "proposals", expect=200)
    rate_limit_clock.now += 1
    assert [api.send_request("expense-bot", "GET", "proposals").status for _ in range(3)] == [200, 200, 429]


def test_rate_limit_counts_forbidden_requests(api, settings):
    settings.SAYSO_MAX_REQUESTS_PER_SECOND = 1
    assert [api.send_request("mei", "POST", "proposals", {}).status for _ in range(6)] == [403] * 5 + [429]


def test_page_rejects_oversized_upload_before_reading_it(settings):
    settings.SAYSO_MAX_ATTACHMENT_BYTES = settings.SAYSO_MAX_BODY_BYTES = 2**20
    response = Client().post("/admin/login/", {"file": SimpleUploadedFile("big.bin", bytes(2**21))})
    assert response.status_code == 413 and "at most 1 MiB" in response.text
    assert not response.wsgi_request._read_started
