import django_stubs_ext
from django.apps import AppConfig
from django.core import checks
from django.db.backends.signals import connection_created

from common.outbound import install_guard_patches


class SiteConfig(AppConfig):
    name = "hitl_site"

    def ready(self) -> None:
        # Every patch of a library belongs here. This app is listed first, so they precede the admin's autodiscovery.
        django_stubs_ext.monkeypatch()
        install_guard_patches()

        import hitl_site.auth.signals  # noqa: F401
        from common.db.isolation import set_session_isolation_level
        from common.management import pre_command
        from hitl_site.server import fingerprints, migration

        checks.register(fingerprints.check_fingerprints)
        connection_created.connect(set_session_isolation_level)
        pre_command.connect(migration.prepare_database_for_command)
