from django.apps import AppConfig
from django.db.models.signals import post_migrate, post_save


class ApprovalsConfig(AppConfig):
    name = "approvals"

    def ready(self) -> None:
        from approvals.configuration.dual_control.application import handle_change_approved
        from approvals.policy.versions import policy_published
        from approvals.services.change_proposals import change_approved
        from approvals.services.reindexing import handle_policy_published
        from approvals.user_matching import index_user_names

        policy_published.connect(handle_policy_published)
        change_approved.connect(handle_change_approved)
        post_save.connect(index_user_names, sender="agents.User")
        post_migrate.connect(create_default_queue_and_roles, sender=self)


def create_default_queue_and_roles(*, using: str, **_: object) -> None:
    """Create the `default` queue and the two role groups in the database `using`. Receives `post_migrate`."""
    from django.contrib.auth.models import Group
    from django.db import connections

    from agents.models import AUDITORS, POLICY_ADMINS
    from approvals.models import Queue
    from approvals.policy.schema import DEFAULT_QUEUE

    if Queue._meta.db_table in connections[using].introspection.table_names():
        Queue.objects.using(using).get_or_create(name=DEFAULT_QUEUE)
        for role in (POLICY_ADMINS, AUDITORS):
            Group.objects.using(using).get_or_create(name=role)
