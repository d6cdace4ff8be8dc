from pkgutil import iter_modules


def get_last_migration(package):
    """Return the name of the highest-numbered migration in `package`."""
    return max(module.name for module in iter_modules(package.__path__))
