"""A fictional organisation on top of setup.yaml, in which a manager and a cost centre's owner approve each expense."""

MANAGER, OWNER = {"approver": "manager"}, {"approver": "cost_centre_owner"}
MANAGERS_BY_USERNAME = {"jane": "tom", "tom": "vera", "lena": "ivan", "vera": None, "ivan": None}
ORGANISATION = {
    "users": [
        {"username": username, "email": f"{username}@example.com", "manager": manager}
        for username, manager in MANAGERS_BY_USERNAME.items()
    ],
    "cost_centres": [{"code": "D03", "owner": "lena"}, {"code": "OPS", "owner": "tom"}, {"code": "NEW"}],
}


def set_steps(api, *steps, overrides_risk=True, **settings):
    rule = {"name": "department", "then": "review", "overrides_risk": overrides_risk, "steps": list(steps)}
    api.update_action(cost_centre="cost_centre", rules=[rule], **settings)


def create_organisation(api):
    api.apply_setup(ORGANISATION)
    set_steps(api, MANAGER, OWNER)


def propose_expense(api, amount=8500, *, requested_by="jane", cost_centre="D03", **arguments):
    return api.propose(amount, requested_by=requested_by, claim={"cost_centre": cost_centre, **arguments})


def get_route(api, proposal):
    """Return the assignee or else the queue of each step."""
    return [step.assignee or step.queue for step in api.load_row(proposal).steps]
