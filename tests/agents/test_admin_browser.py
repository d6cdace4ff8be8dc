from agents import webhooks
from agents.models import Resumption
from agents.webhook_secrets import get_active_secrets
from approvals.models import Notification
from approvals.notifications import delivery
from tests.support.browser import find_accessibility_violations


def test_delivery_pages_resend_and_are_accessible_at_phone_width(open_browser_page, factory, receiver, allow_loopback):
    channel = f"mmost://127.0.0.1:{receiver.server_port}/token"
    factory.apply_setup(
        agents=[{"name": "bot", "webhook": receiver.url}], queues=[{"name": "managers", "channels": [channel]}]
    )
    factory.decide(factory.propose(), "reject")
    webhooks.send_due_webhooks()
    receiver.status, receiver.body = 502, b"<h1>Bad Gateway</h1>" + b"x" * 300
    factory.decide(factory.propose(to="Wang Wu"))
    factory.propose(to="Zhao Liu")
    Notification.objects.update(created_at=factory.get_agent().created_at - delivery.DEBOUNCE_DELAY)
    webhooks.send_due_webhooks()
    delivery.send_due_notifications()

    page = open_browser_page(factory.get_user("pat"), "/admin/deliveries/", viewport={"width": 360, "height": 740})
    assert find_accessibility_violations(page) == []
    page.get_by_role("link", name="proposal.approved").click()
    page.get_by_role("button", name="Send again").click()
    page.get_by_text("on its way to bot again").wait_for()
    assert find_accessibility_violations(page) == []
    assert webhooks.has_due_webhooks() and Resumption.objects.get(type="proposal.approved").failures == 1
    page.get_by_role("link", name=receiver.url).click()
    page.get_by_role("button", name="Show the secret").click()
    assert page.get_by_label("Secret", exact=True).input_value() == get_active_secrets("bot")[0]
    assert find_accessibility_violations(page) == []
    page.goto("/admin/deliveries/notices/")
    page.get_by_text("Not getting through").wait_for()
    assert find_accessibility_violations(page) == []
