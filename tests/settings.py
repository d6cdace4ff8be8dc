"""The production settings, with a temporary data directory. `SAYSO_TEST_DATABASE_URL` selects PostgreSQL."""

import atexit
import os
import shutil
import tempfile

# The developer's own SAYSO_* variables must not affect the tests.
for _name in [name for name in os.environ if name.startswith("SAYSO_") and not name.startswith("SAYSO_TEST_")]:
    del os.environ[_name]
_data_directory = os.environ["SAYSO_DATA_DIR"] = tempfile.mkdtemp(prefix="sayso-test-")
atexit.register(shutil.rmtree, _data_directory, ignore_errors=True)
if _url := os.environ.get("SAYSO_TEST_DATABASE_URL"):
    os.environ["SAYSO_DATABASE_URL"] = _url

from hitl_site.settings import *  # noqa: E402, F403
from hitl_site.settings import DATABASES  # noqa: E402

# A file, not memory, so that threads and child processes share it.
DATABASES["default"]["TEST"] = {"NAME": f"sayso_test_{os.getpid()}" if _url else f"{_data_directory}/sayso.sqlite3"}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
