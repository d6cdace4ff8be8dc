"""Every write in the admin by which the policy admin pat could loosen a control. All values are fictional."""

from datetime import timedelta

from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone
from guardian.shortcuts import assign_perm

from agents.models import Agent, ApiKey, User
from approvals.configuration.dump import dump_sections
from approvals.counterparties.lines import compute_account_key, compute_name_key
from approvals.models import Declaration, Delegation, Queue
from approvals.services.declarations import declare_action
from audit.models import Event
from tests.support.changes import edit_entry
from tests.support.payables import ACME_IBAN, OTHER_IBAN, THIRD_IBAN

CHANNEL_URL = "https://hooks.slack.com/services/T0000000/B0000000/fictionalsecret"
WEBHOOK_URL = "https://agent.example.com/hooks/fictionalsecret"
SECRETS = ("fictionalsecret", ACME_IBAN[4:-4], OTHER_IBAN[4:-4], THIRD_IBAN[4:-4])
RECORD_NAMES = {"acme": "Acme Ltd", "blocked": "Blocked Trading Ltd"}


def prepare_configuration_writes(api):
    """Create what the writes act on. Call it before dual control is in force."""
    edit_entry(api, "users", "unused")
    api.apply_setup({"agents": [{"name": "stopped-bot", "active": False}], "queues": [{"name": "spare"}]})
    api.update_action("reclaim_expense", queue="managers")
    api.update_action("reclaim_expense", queue="controllers")
    Agent.objects.filter(name="stopped-bot").update(restored_backup_at=timezone.now())
    declare_action(agent=api.get_agent(), action="pay_expense", description="Pays.")
    _prepare_records(api)
    now = timezone.now()
    period = {"starts_at": now, "ends_at": now + timedelta(days=3650)}
    Delegation.objects.create(absent=api.get_user("kim"), deputy=api.get_user("max"), **period)


def _prepare_records(api):
    """Add counterparties, rates, and the manager kim, whose queue escalates to one in which pat decides."""
    acme = {"name": RECORD_NAMES["acme"], "aliases": ["Acme Trading"], "accounts": [ACME_IBAN]}
    users = [
        {"username": "kim", "groups": ["buyers"]},
        {"username": "raj", "manager": "kim"},
        {"username": "ivan"},
    ]
    api.apply_setup(
        {
            "counterparties": [acme, {"name": RECORD_NAMES["blocked"], "blocked": True}],
            "exchange_rates": {"base": "CNY", "rates": {"EUR": "7.8"}, "valid_until": "2099-12-31"},
            "users": users,
            "cost_centres": [{"code": "MKT", "owner": "ivan", "budget": {"CNY": 10000, "within": "month"}}],
            "queues": [
                {
                    "name": "buyers",
                    "deciders": ["buyers"],
                    "escalates_to": "admins",
                    "reauthenticate_above": {"CNY": 9},
                },
                {"name": "admins"},
            ],
        }
    )
    assign_perm("decide_queue", api.get_user("pat"), Queue.objects.get(name="admins"))


def get_control_snapshot():
    """Return everything that one of `CONFIGURATION_WRITES` changes."""
    secret_events = Event.objects.filter(name__in=["person.invited", "webhook.secret_shown"])
    return (
        dump_sections(with_counterparties=True),
        list(Agent.objects.order_by("name").values_list("restored_backup_at")),
        list(Declaration.objects.order_by("id").values_list("in_force", "reviewed")),
        [ApiKey.objects.count(), Delegation.objects.count(), secret_events.count()],
    )


def _press(path, *buttons, **fields):
    """Return a function that opens `path` as pat and presses `buttons` in turn, the first with `fields`."""

    def write(admin_pages):
        user_ids = dict(User.objects.values_list("username", "pk"))
        record_ids = {key: compute_name_key([name]) for key, name in RECORD_NAMES.items()}
        page = admin_pages.open_page("pat", path.format(**user_ids, **record_ids)).press_button(buttons[0], fields)
        for label in buttons[1:]:
            page = page.press_button(label)
        return page

    return write


def _publish(path, button="Review the change", **fields):
    def write(admin_pages):
        return _submit_review(_press(f"policy/actions/{path}", button, **fields)(admin_pages))

    return write


def _publish_own_rule(admin_pages):
    page = admin_pages.open_page("pat", "policy/actions/reclaim_expense/").press_button("Add a rule")
    fields = {"rule0-name": "mine", "rule0-then": "review", "rule0-steps0-queue": "admins"}
    page = page.press_button("Add a step")
    condition = {"rule0-when0-field": "attachments", "rule0-when0-op": "==", "rule0-when0-value": "0"}
    return _submit_review(page.press_button("Review the change", fields | condition))


def _submit_review(page):
    return page.press_button("Put it in force" if "Put it in force" in page.buttons else "Submit for approval")


def _import(path, text):
    def write(admin_pages):
        return _press(f"{path}/import/", "Import", file=SimpleUploadedFile("rows.csv", text.encode()))(admin_pages)

    return write


def _split_counterparty(admin_pages):
    keys = {"name_keys": [compute_name_key(["Acme Trading"])], "account_keys": [compute_account_key(ACME_IBAN)]}
    return _press("counterparties/{acme}/split/", "Move to a new", **keys)(admin_pages)


def _arrange_delegation(admin_pages):
    days = {"starts_at": timezone.localdate(), "ends_at": timezone.localdate() + timedelta(days=2)}
    return admin_pages.open_page("pat", "covers/").press_button("Arrange", absent="mei", deputy="omar", **days)


CONFIGURATION_WRITES = {
    "raise the allow limit": _publish("pay_expense/", **{"rule0-when0-value": "CNY 9,000,000"}),
    "use the limits shortcut": _publish("pay_expense/", **{"limits-free": "CNY 8,000,000", "limits-splits": []}),
    "allow self-approval": _publish("pay_expense/", self_approval="on"),
    "classify an action": _publish("wire/", risk="harmless"),
    "restore a version": _publish("reclaim_expense/?version=3"),
    "remove an action": _publish("pay_expense/", "Remove"),
    "accept a declaration": _press("policy/declarations/", "Accept"),
    "add a person": _press("people/add/", "Save", username="puppet", groups=["managers"]),
    "join a group": _press("people/{pat}/", "Save", groups=["policy-admins", "managers"]),
    "empty a group": _press("people/{ada}/", "Save", groups=[]),
    "change an address": _press("people/{mei}/", "Save", email="pat.private@example.com"),
    "invite": _press("people/{unused}/", "Make a new link"),
    "add a queue": _press("queues/add/", "Save", name="mine", deciders=["policy-admins"]),
    "grant a queue": _press("queues/named/controllers/", "Save", deciders=["policy-admins"]),
    "name delegates": _press("queues/named/controllers/", "Save", delegates=["policy-admins"]),
    "lift a queue limit": _press("queues/named/managers/", "Save", limit=""),
    "add a channel": _press("queues/named/managers/", "Add the channel", add_channel=CHANNEL_URL),
    "remove a queue": _press("queues/named/spare/", "Remove this queue"),
    "add an agent": _press("agents/add/", "Save", name="my-bot"),
    "disown an agent": _press("agents/named/expense-bot/", "Save", owner=""),
    "set a webhook": _press("agents/named/other-bot/", "Save", webhook=WEBHOOK_URL),
    "start an agent": _press("agents/named/stopped-bot/", "Start it again"),
    "issue an agent key": _press("agents/named/expense-bot/", "Issue a key"),
    "issue a personal key": _press("my-keys/", "Issue a key"),
    "show a webhook secret": _press("deliveries/webhooks/expense-bot/", "Show the secret"),
    "end one restore review": _press("agents/named/stopped-bot/", "End"),
    "end all restore reviews": _press("agents/", "End"),
    "arrange cover for a colleague": _arrange_delegation,
    "end a colleague's cover": _press("covers/", "End"),
    "add a rule for one's own queue": _publish_own_rule,
    "misstate payments": _publish("pay_expense/", summary="Pay CNY 50 to Acme Ltd"),
    "stop reauthentication": _press("queues/named/buyers/", "Save", reauthenticate_above=""),
    "become a manager": _press("people/{raj}/", "Save", manager="pat"),
    "deactivate a manager": _press("people/{kim}/", "Save", active=[]),
    "deactivate an owner": _press("people/{ivan}/", "Save", active=[]),
    "import people": _import("people", "username,manager\nraj,pat\nlee,raj\nkim,\n"),
    "add a cost centre": _press("cost-centres/add/", "Save", code="MINE", owner="pat"),
    "become an owner": _press("cost-centres/named/MKT/", "Save", owner="pat"),
    "raise a budget": _press("cost-centres/named/MKT/", "Save", budget="CNY 9,000,000"),
    "remove a cost centre": _press("cost-centres/named/MKT/", "Remove"),
    "import cost centres": _import("cost-centres", "code,owner,budget\nMKT,pat,CNY 90000.50\n"),
    "change a rate": _press("exchange-rates/", "Save", rates="EUR 0.078\nUSD 7.2"),
    "remove the rates": _press("exchange-rates/", "Remove all rates"),
    "change the calendar": _press("policy/calendar/", "Save", region="GB/ENG", first_day="2099-12-24"),
    "add an account": _press("counterparties/{acme}/", "Add the account", value=OTHER_IBAN),
    "add an alias": _press("counterparties/{acme}/", "Add the alias", value="Pat Consulting"),
    "remove an alias": _press("counterparties/{acme}/", "Remove Acme Trading"),
    "rename a counterparty": _press("counterparties/{acme}/", "Rename", value="Pat Consulting"),
    "unblock a counterparty": _press("counterparties/{blocked}/", "Unblock", value="Cleared."),
    "merge counterparties": _press("counterparties/{acme}/merge/?q=blocked", "Merge into this"),
    "split a counterparty": _split_counterparty,
    "import counterparties": _import("counterparties", f"name,iban\nAcme,{THIRD_IBAN}\nBeta Ltd,12345678\n"),
}
