"""Apply a configuration in one transaction."""

from dataclasses import dataclass

from django.db import transaction

from approvals.configuration.agents import save_agent
from approvals.configuration.counterparties_section import apply_counterparties
from approvals.configuration.counterparties_snapshots import CounterpartyScope
from approvals.configuration.diff import SET_VALUED_KEYS, EntryChange, diff_sections, format_entry_label
from approvals.configuration.dual_control.submission import register_operation
from approvals.configuration.dump import EntriesByName, dump_sections
from approvals.configuration.errors import ConfigurationIssue, InvalidConfigurationError, validate_model
from approvals.configuration.exchange_rates import check_exchange_rates, merge_exchange_rates
from approvals.configuration.guards import guard_configuration_change
from approvals.configuration.organisation import save_cost_centres, set_managers
from approvals.configuration.organisation_checks import forbid_duplicate_aliases, require_known_cost_centres
from approvals.configuration.parser import parse_yaml
from approvals.configuration.queues import ACCESS_LEVELS_BY_KEY, set_channels, set_grants
from approvals.configuration.schema import Configuration, UserEntry
from approvals.configuration.users import save_user
from approvals.configuration.warnings import ConfigurationLinter
from approvals.models import Queue
from approvals.policy import versions
from approvals.policy.schema import DEFAULT_QUEUE, Policy, QueuePolicy
from approvals.services.notifications import notify_auditors
from audit.log import Actor
from audit.models import Event
from common.exceptions import InvalidInputError


@dataclass(frozen=True)
class ApplyResult:
    changes: list[EntryChange]
    warnings: list[ConfigurationIssue]


def apply_configuration_text(text: str, *, actor: Actor, dry_run: bool = False, comment: str = "") -> ApplyResult:
    """Parse and apply the YAML `text`. Raise InvalidConfigurationError with the line number of each issue."""
    source = parse_yaml(text)
    try:
        configuration = validate_model(Configuration, source.data)
        with guard_configuration_change(actor):
            before = dump_sections(with_counterparties=bool(configuration.counterparties))
            to_apply = exclude_unchanged_users(configuration, before["users"])
            apply_configuration(configuration=to_apply, actor=actor, comment=comment)
            changes = diff_sections(before, dump_sections(with_counterparties="counterparties" in before))
            warnings = ConfigurationLinter(versions.get_current_version().policy).check_all()
            rate_warnings = check_exchange_rates(versions.get_current_version().policy)
            if dry_run:
                transaction.set_rollback(True)
    except InvalidConfigurationError as error:
        issues = sorted(map(source.add_line_number, error.issues), key=lambda issue: issue.line or 0)
        raise InvalidConfigurationError(*issues) from None
    warnings = [source.add_line_number(_resolve_warning_path(warning, configuration)) for warning in warnings]
    return ApplyResult(changes, [*warnings, *rate_warnings])


def exclude_unchanged_users(configuration: Configuration, stored_users: EntriesByName) -> Configuration:
    """Reduce each user that equals their entry in `stored_users` to a username, which is not saved.

    Saving a user costs several queries. The entry keeps its index, to which the path of an issue refers.
    """

    def is_unchanged(user: UserEntry) -> bool:
        stored = UserEntry.model_construct(**stored_users.get(user.username, {"username": ""}))
        return all(
            set(value) == set(getattr(stored, key)) if key in SET_VALUED_KEYS else value == getattr(stored, key)
            for key, value in user.get_explicit_fields().items()
        )

    users = (
        UserEntry.model_construct(set(), username=user.username) if is_unchanged(user) else user
        for user in configuration.users
    )
    return configuration.model_copy(update={"users": tuple(users)})


def _resolve_warning_path(warning: ConfigurationIssue, configuration: Configuration) -> ConfigurationIssue:
    """Return `warning` with its path in the file, or with an empty path if `configuration` lacks its entry."""
    section, name, *subpath = warning.path
    names = [entry.name for entry in getattr(configuration, str(section))]
    path = (section, names.index(name), *subpath) if name in names else ()
    return ConfigurationIssue(path, f"{format_entry_label(str(section), str(name))}: {warning.message}")


def _get_counterparty_scope(*, configuration: Configuration, **_parameters: object) -> CounterpartyScope:
    entries = configuration.counterparties
    name_keys = [name.key for entry in entries for name in entry.names]
    return CounterpartyScope(name_keys, [text for entry in entries for text in entry.all_accounts])


@register_operation("apply_configuration", get_scope=_get_counterparty_scope)
def apply_configuration(*, configuration: Configuration, actor: Actor, comment: str = "") -> None:
    with guard_configuration_change(actor):
        policy = merge_into_policy(versions.get_current_version().policy, configuration)
        publish_policy(policy=policy, actor=actor, comment=comment)
        with forbid_duplicate_aliases(configuration.users):
            for user in configuration.users:
                if fields := {key: value for key, value in user.get_explicit_fields().items() if key != "manager"}:
                    save_user(actor=actor, **fields)
        set_managers(actor=actor, entries=configuration.users)
        save_cost_centres(actor=actor, entries=configuration.cost_centres)
        require_known_cost_centres(configuration.actions)
        for index, agent in enumerate(configuration.agents):
            try:
                save_agent(actor=actor, **agent.get_explicit_fields())
            except InvalidInputError as error:
                issue = ConfigurationIssue(("agents", index, error.field), error.detail)
                raise InvalidConfigurationError(issue) from None
        for entry in configuration.queues:
            queue, fields = Queue.objects.get(pk=entry.name), entry.get_explicit_fields()
            for key, access_level in ACCESS_LEVELS_BY_KEY.items():
                if key in fields:
                    set_grants(actor=actor, queue=queue, access_level=access_level, groups=fields[key])
            if "channels" in fields:
                set_channels(actor=actor, queue=queue, channels=entry.channels)
        apply_counterparties(actor=actor, entries=configuration.counterparties)


def merge_into_policy(policy: Policy, configuration: Configuration) -> Policy:
    """Merge `configuration` into `policy`. An action is replaced whole, so that deleting a loosening key works."""
    queues = {}
    for entry in configuration.queues:
        fields = {key: value for key, value in entry.get_explicit_fields().items() if key in QueuePolicy.model_fields}
        queues[entry.name] = QueuePolicy(**policy.get_queue(entry.name).model_dump() | fields)
    actions = {action.name: action for action in configuration.actions}
    # Validate with the file's entries first, so that the path of an issue leads to its line.
    all_queues = list((queues | policy.queues_by_name | queues).values())
    all_actions = list((actions | policy.actions_by_name | actions).values())
    validate_model(Policy, {"queues": all_queues, "actions": all_actions})
    merged = [queue for queue in (policy.queues_by_name | queues).values() if queue != QueuePolicy(name=DEFAULT_QUEUE)]
    return policy.replace_sections(
        queues=tuple(merged),
        actions=tuple((policy.actions_by_name | actions).values()),
        calendar=configuration.calendar or policy.calendar,
        exchange_rates=merge_exchange_rates(policy, configuration),
    )


def publish_policy(*, policy: Policy, actor: Actor, comment: str = "") -> None:
    with guard_configuration_change(actor):
        previous_number = versions.get_current_version().number
        if versions.publish_version(policy=policy, actor=actor, comment=comment).number != previous_number:
            notify_auditors(event=Event.objects.filter(subject="policy", name="policy.changed").latest("id"))
