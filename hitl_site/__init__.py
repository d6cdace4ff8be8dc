"""The Django project. Importing it makes Sayso's apps importable, ahead of any other package named `agents`."""

import sys
from pathlib import Path

_wheel_apps_directory = Path(__file__).resolve().parent / "apps"
APPS_DIR = _wheel_apps_directory if _wheel_apps_directory.is_dir() else _wheel_apps_directory.parents[1]  # A checkout.
sys.path.insert(0, str(APPS_DIR))
