"""Determine whether routing could bring a step to the author of a change. Each answer errs towards yes."""

from functools import cached_property

from django.db.models import QuerySet
from django.utils import timezone

from agents.models import User
from approvals import permissions
from approvals.policy import versions
from approvals.policy.schema import Rule


class AuthorReach:
    """The steps that `author` could decide, in their own right or through a current or future absence cover."""

    def __init__(self, author: User) -> None:
        self.author, self.policy = author, versions.get_current_version().policy

    @cached_property
    def queues(self) -> set[str]:
        return {queue for _holder_id, queue in permissions.get_decide_grants(self.author)}

    def includes_step_of_rule(self, rule: Rule, action_queue: str) -> bool:
        """Return whether the author could decide a step of `rule`, at once or after it escalates."""
        if rule.then != "review":
            return False
        if any(step.approver for step in rule.steps) and any(map(is_approver, self._list_principals())):
            return True
        return any(map(self._includes_queue, [step.queue or action_queue for step in rule.steps] or [action_queue]))

    def includes_steps_left_by(self, user: User) -> bool:
        """Return whether a step that `user` could decide may pass to the author if `user` does not decide it."""
        queues = {queue for holder_id, queue in permissions.get_decide_grants(user) if holder_id == user.pk}
        fallback_queues = self.policy.approver_queues if is_approver(user) else set()
        return any(map(self._includes_queue, (queues - self.queues) | fallback_queues))

    def _includes_queue(self, queue: str) -> bool:
        return not self.queues.isdisjoint(self.policy.get_escalation_chain(queue))

    def _list_principals(self) -> list[User]:
        return [self.author, *select_covered_users(self.author)]


def is_approver(user: User) -> bool:
    """Return whether `user` is someone's manager or owns a cost centre. A deactivated report counts too."""
    return user.reports.exists() or user.cost_centres.exists()


def select_covered_users(deputy: User) -> QuerySet[User]:
    """Select the users for whom `deputy` covers, now or in the future."""
    return User.objects.filter(absences__deputy=deputy, absences__ends_at__gt=timezone.now())
