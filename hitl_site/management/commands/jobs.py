import logging

from django.core.management import BaseCommand

from hitl_site.server.fingerprints import check_signing_key
from hitl_site.server.job_cluster import JobCluster
from hitl_site.server.migration import migrate_database
from hitl_site.server.supervisor import supervise_processes

logger = logging.getLogger(__name__)


class Command(BaseCommand):
    help = "Run only the jobs: deadlines, webhooks, notifications, sealing and retention."
    requires_system_checks = []

    def handle(self, **_: object) -> None:
        if message := migrate_database():
            logger.warning(message)
        check_signing_key()
        self.stdout.write("Sayso's jobs are running.")
        self.stdout.flush()
        supervise_processes([JobCluster()])
