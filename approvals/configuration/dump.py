"""Dump the current configuration in the structure of the configuration file."""

import io
from collections import defaultdict
from decimal import Decimal
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from agents.models import Agent, User
from approvals import permissions
from approvals.configuration.counterparties_section import dump_counterparties
from approvals.configuration.queues import ACCESS_LEVELS_BY_KEY
from approvals.configuration.schema import SECTION_KEY_FIELDS, SINGLE_ENTRY_SECTIONS
from approvals.models import CostCentre, Queue
from approvals.policy import versions
from approvals.policy.schema import Policy, SchemaModel
from sayso import exactjson

EntryData = dict[str, Any]
EntriesByName = dict[str, EntryData]


def dump_sections(*, with_counterparties: bool = False) -> dict[str, EntriesByName]:
    """Return every section. Counterparties are included only on request, since there may be 100,000."""
    policy = versions.get_current_version().policy
    sections = [section for section in SECTION_KEY_FIELDS if with_counterparties or section != "counterparties"]
    return {section: dump_section(section, policy) for section in (*sections, *SINGLE_ENTRY_SECTIONS)}


def dump_section(section: str, policy: Policy) -> EntriesByName:
    """Return the entries of `section` by name, omitting default values."""
    if section == "users":
        users = User.objects.order_by("username").select_related("manager").prefetch_related("groups")
        return {user.username: dump_user(user) for user in users}
    if section == "cost_centres":
        return {
            item.code: dump_cost_centre(item) for item in CostCentre.objects.order_by("code").select_related("owner")
        }
    if section == "counterparties":
        return dump_counterparties()
    if section == "agents":
        return {agent.name: _dump_agent(agent) for agent in Agent.objects.order_by("name").select_related("owner")}
    return dump_queues(policy) if section == "queues" else dump_policy(policy)[section]


def dump_policy(policy: Policy) -> dict[str, EntriesByName]:
    data = dump_model(policy)
    sections = {section: {entry["name"]: entry for entry in data.get(section, ())} for section in ("queues", "actions")}
    return sections | {section: {"": data[section]} if data.get(section) else {} for section in SINGLE_ENTRY_SECTIONS}


def dump_model(model: SchemaModel) -> EntryData:
    """Return `model` with only JSON types, so that two dumps are comparable."""
    return exactjson.loads(exactjson.dumps(model.to_dict()))


def dump_user(user: User) -> EntryData:
    return _build_entry(
        username=user.username,
        name=user.get_full_name(),
        email=user.email,
        aliases=user.aliases,
        groups=sorted(group.name for group in user.groups.all()),
        manager=user.manager and user.manager.username,
        active=user.is_active,
    )


def dump_cost_centre(cost_centre: CostCentre) -> EntryData:
    owner = cost_centre.owner and cost_centre.owner.username
    return _build_entry(code=cost_centre.code, name=cost_centre.name, owner=owner, budget=cost_centre.budget)


def _dump_agent(agent: Agent) -> EntryData:
    owner = agent.owner and agent.owner.username
    return _build_entry(name=agent.name, owner=owner, webhook=agent.webhook, active=agent.active)


def dump_queues(policy: Policy) -> EntriesByName:
    groups = defaultdict(list)
    for group_name, permission, queue_name in permissions.get_group_grants():
        groups[queue_name, permission].append(group_name)
    return {
        queue.name: _build_entry(
            name=queue.name,
            **{key: groups[queue.name, f"{level}_queue"] for key, level in ACCESS_LEVELS_BY_KEY.items()},
            limit=policy.get_queue(queue.name).limit,
            escalates_to=policy.get_queue(queue.name).escalates_to,
            reauthenticate_above=policy.get_queue(queue.name).reauthenticate_above,
            channels=queue.channels,
        )
        for queue in Queue.objects.order_by("name")
    }


def dump_configuration_text(*, with_channels: bool = False) -> str:
    sections = dump_sections(with_counterparties=True)
    redacted_queues = [] if with_channels else [queue for queue in sections["queues"].values() if "channels" in queue]
    for queue in redacted_queues:
        del queue["channels"]
    note = "# Channels hold secrets and are left out. Applying this file keeps them.\n" if redacted_queues else ""
    single_entries = {section: entry for section in SINGLE_ENTRY_SECTIONS if (entry := sections.pop(section).get(""))}
    return note + _format_yaml(single_entries | {name: list(entries.values()) for name, entries in sections.items()})


def _format_yaml(data: object) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _ExactRepresenter
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 120
    yaml.indent(mapping=2, sequence=4, offset=2)
    stream = io.StringIO()
    yaml.dump(data, stream)
    return stream.getvalue()


class _ExactRepresenter(SafeRepresenter):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_decimal(self, value: Decimal) -> ScalarNode:
        text = str(value)
        return self.represent_scalar(f"tag:yaml.org,2002:{'int' if text.lstrip('-').isdecimal() else 'float'}", text)

    def represent_text(self, value: str) -> ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", value, style=None if value.isprintable() else '"')


_ExactRepresenter.add_representer(Decimal, _ExactRepresenter.represent_decimal)
_ExactRepresenter.add_representer(str, _ExactRepresenter.represent_text)


def _build_entry(**fields: object) -> EntryData:
    """Return `fields` without default values: True for `active`, and empty for every other key."""
    return {key: value for key, value in fields.items() if (not value if key == "active" else value)}
