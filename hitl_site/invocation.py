"""Decide what loading the settings may create in the data directory, from the command that is being run."""

CREATING_COMMANDS = {"apply", "createsuperuser", "demo", "init", "jobs", "migrate", "runserver", "serve"}
READ_ONLY_OPTIONS = {"-h", "--help", "--version", "--check", "--plan"}

# The defaults are for processes that load the settings without a command, such as an ASGI server.
may_create_secrets = True
may_create_database = True


def restrict_creation(arguments: list[str]) -> None:
    """Set both flags for the command line `arguments`. Call this before the settings are loaded."""
    global may_create_secrets, may_create_database
    command = arguments[0] if arguments and READ_ONLY_OPTIONS.isdisjoint(arguments) else None
    may_create_secrets = command in CREATING_COMMANDS
    may_create_database = may_create_secrets or command == "restore"
