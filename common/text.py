def strip_nul(text: str) -> str:
    """Return `text` without NUL characters, which PostgreSQL can neither store nor compare."""
    return text.replace("\0", "")
