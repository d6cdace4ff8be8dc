"""Test an agent against a real server, with scripted decisions."""

from sayso.testing.person import Person
from sayso.testing.server import Server

__all__ = ["Person", "Server"]
