from approvals.admin import budgets, delegations, notifications  # noqa: F401
from approvals.admin.configuration import agents, api_keys, cost_centres, queues, users, webhooks  # noqa: F401
from approvals.admin.counterparties import model_admin as counterparty_admin  # noqa: F401
from approvals.admin.policy import declarations, policy_versions  # noqa: F401
from approvals.admin.proposals import model_admin  # noqa: F401
