"""Template filters and tags that format times, money and states on every page."""

from datetime import datetime
from decimal import Decimal

from babel.dates import format_date, format_timedelta, get_datetime_format
from django import template
from django.template.defaultfilters import stringfilter
from django.templatetags.static import static
from django.utils import timezone, translation
from django.utils.html import format_html

from approvals import formatting
from approvals.models import State
from approvals.policy.reasons import describe_reason

register = template.Library()
register.filter(describe_reason)
register.filter(stringfilter(formatting.escape_invisible))

SEVERITY_BY_STATE: dict[str, str] = {
    **dict.fromkeys([State.PENDING, State.HELD], "warn"),
    **dict.fromkeys([State.APPROVED, State.EXECUTING], "info"),
    **dict.fromkeys([State.SUCCEEDED, State.ANSWERED, State.TAKEN_OVER], "good"),
    **dict.fromkeys([State.UNKNOWN, State.FAILED, State.REJECTED], "bad"),
}


def get_active_locale() -> str:
    """Return the Babel locale of the active language. English is en_GB, which puts the day before the month."""
    language = translation.get_language() or "en"
    return "en_GB" if language == "en" else translation.to_locale(language)


def format_timestamp(at: datetime) -> str:
    """Format `at` in the active time zone, named by its UTC offset: CST could mean Chicago or Shanghai."""
    local = timezone.localtime(at)
    locale = get_active_locale()
    text = str(get_datetime_format("medium", locale)).format(f"{local:%H:%M}", format_date(local, "medium", locale))
    offset = f"{local:%z}"
    hours, minutes = int(offset[1:3]), int(offset[3:5])
    return f"{text} UTC" + (f"{offset[0]}{hours}" if hours or minutes else "") + (f":{minutes}" if minutes else "")


def _render_time_element(at: datetime, title: str, text: str) -> str:
    return format_html('<time datetime="{}" title="{}">{}</time>', at.isoformat(timespec="seconds"), title, text)


@register.filter
def render_timestamp(at: datetime | None) -> str:
    return _render_time_element(at, timezone.get_current_timezone_name(), format_timestamp(at)) if at else ""


@register.filter
def render_relative_time(at: datetime | None) -> str:
    """Render `at` relative to now, as in “in 3 hours” or “2 days ago”."""
    if not at:
        return ""
    text = format_timedelta(at - timezone.now(), threshold=1.5, add_direction=True, locale=get_active_locale())
    return _render_time_element(at, format_timestamp(at), text)


@register.filter
def render_money(amount: Decimal | None, currency: str) -> str:
    if amount is None:
        return ""
    return format_html('<span class="money">{}</span>', formatting.format_money(amount, currency))


@register.filter
def get_severity(state: str) -> str:
    return SEVERITY_BY_STATE.get(state, "")


@register.filter
def render_state_badge(state: str) -> str:
    return format_html('<span class="badge {}">{}</span>', get_severity(state), State(state).label) if state else ""


@register.simple_tag
def render_icon(name: str) -> str:
    sprite_url = static("sayso/icons.svg")
    return format_html('<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', sprite_url, name)
