from django.contrib import admin
from django_q import admin as django_q_admin  # noqa: F401
from django_q.models import Failure, OrmQ, Schedule, Success

from agents.admin import deliveries  # noqa: F401

# django-q registers these on import. Its Schedule page would let staff call any Python function.
admin.site.unregister([model for model in (Failure, OrmQ, Schedule, Success) if admin.site.is_registered(model)])
