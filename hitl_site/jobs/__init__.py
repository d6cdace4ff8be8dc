"""The django-q cluster: its schedule, its broker and its supervision."""
