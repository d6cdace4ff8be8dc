"""Isolate the demo from the user's own installation. This must run before the settings are loaded."""

import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

INHERITED_VARIABLES = ("SAYSO_TIME_ZONE", "SAYSO_LOG_LEVEL", "SAYSO_LOG_FORMAT")
_created_directories: list[Path] = []


@contextmanager
def use_temporary_data_directory() -> Iterator[None]:
    """Use a temporary SAYSO_DATA_DIR, and unset variables that could name a real database, mail server or bucket."""
    for name in [name for name in os.environ if name.startswith("SAYSO_") and name not in INHERITED_VARIABLES]:
        del os.environ[name]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="sayso-demo-", ignore_cleanup_errors=True) as directory,
    ):
        os.environ["SAYSO_DATA_DIR"] = directory
        _created_directories.append(Path(directory).resolve())
        yield


def is_temporary_data_directory(directory: Path) -> bool:
    return directory in _created_directories
