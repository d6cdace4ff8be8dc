"""Template tags for the reauthentication pages."""

from django import template

from hitl_site.auth.presence import get_suspended_submission

register = template.Library()
register.simple_tag(get_suspended_submission)
