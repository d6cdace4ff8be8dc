"""Settings, all read from `SAYSO_*` environment variables."""

from hitl_site.settings.auth import *  # noqa: F403
from hitl_site.settings.core import *  # noqa: F403
from hitl_site.settings.jobs import *  # noqa: F403
from hitl_site.settings.operations import *  # noqa: F403
from hitl_site.settings.security import *  # noqa: F403
