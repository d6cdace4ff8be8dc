from hitl_site.settings import *  # noqa: F403

MIGRATION_MODULES = {label: f"tests.upgrade.next_release.{label}_migrations" for label in ("approvals", "auth")}
