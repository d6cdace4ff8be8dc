"""Read settings from environment variables, and secrets from files generated in the data directory."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import environ
from django.core.exceptions import ImproperlyConfigured

from hitl_site import invocation

env = environ.Env()

DATA_DIR = Path(env.str("SAYSO_DATA_DIR", "") or "sayso-data").expanduser().resolve()

# Generated for a command that may not create an installation, and held in memory until `save_secrets`.
unsaved_secrets: dict[str, str] = {}

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
_TRUE_VALUES, _FALSE_VALUES = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


def read_string(name: str, default: str = "") -> str:
    return env.str(name, "").strip() or default


def read_positive_int(name: str, default: int) -> int:
    value = read_string(name, str(default))
    if not value.isdecimal() or int(value) < 1:
        raise ImproperlyConfigured(f"{name} must be a whole number above zero, but is {value!r}.")
    return int(value)


def read_choice(name: str, default: str, choices: tuple[str, ...]) -> str:
    if (value := read_string(name, default).lower()) not in choices:
        raise ImproperlyConfigured(f"{name} must be one of {', '.join(choices)}, but is {value!r}.")
    return value


def read_bool(name: str, default: bool) -> bool:
    # django-environ would read a misspelt "true" as false.
    return read_choice(name, str(default), _TRUE_VALUES + _FALSE_VALUES) in _TRUE_VALUES


@contextmanager
def access_data_file(name: str, *, create_directory: bool = True) -> Iterator[Path]:
    """Yield the path of `name` in the data directory, creating the directory with mode 0700 if `create_directory`."""
    try:
        if create_directory:
            DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield DATA_DIR / name
    except OSError as error:
        raise ImproperlyConfigured(
            f"SAYSO_DATA_DIR must be a directory that this user can read and write. {DATA_DIR}: {error.strerror}."
        ) from None


def load_secret(name: str) -> str:
    """Return `SAYSO_<NAME>`, or else a secret generated once into a file that only its owner can read."""
    if value := os.environ.get(f"SAYSO_{name.upper()}"):
        return value
    with access_data_file(name, create_directory=False) as path:
        if not (path.exists() or invocation.may_create_secrets):
            return unsaved_secrets.setdefault(name, secrets.token_hex(32))
    return _store_secret(name, secrets.token_hex(32))


def save_secrets() -> None:
    """Write `unsaved_secrets` to the data directory."""
    for name, value in list(unsaved_secrets.items()):
        if _store_secret(name, value) != value:
            raise ImproperlyConfigured(f"Another process has just created {DATA_DIR / name}. Run the command again.")
        del unsaved_secrets[name]


def _store_secret(name: str, value: str) -> str:
    """Write `value` to the file `name` unless that exists, and return the file's content."""
    with access_data_file(name) as path:
        if not path.exists():
            # Linking a complete file makes processes that start together agree on one secret.
            with tempfile.NamedTemporaryFile("w", dir=DATA_DIR) as temporary_file, suppress(FileExistsError):
                temporary_file.write(value)
                temporary_file.flush()
                os.fsync(temporary_file.fileno())
                os.link(temporary_file.name, path)
        return path.read_text().strip()
