from django.contrib.auth import migrations as current_migrations

__path__ += current_migrations.__path__
