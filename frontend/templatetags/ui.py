"""Tags and filters that every template has."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from django import template
from django.db.models import Exists
from django.forms.utils import flatatt
from django.urls import reverse
from django.utils.html import format_html, format_html_join

from analytics.studies.reading import places_of
from cases.access import Role
from cases.models import Cohort
from jobs.operations import may_control

register = template.Library()
register.filter("controllable_by", may_control)

ICONS = Path(__file__).resolve().parent.parent / "static" / "vendor" / "lucide" / "icon-nodes.json"


@cache
def _icon_shapes() -> dict[str, list[tuple[str, dict[str, str]]]]:
    return json.loads(ICONS.read_bytes())


@register.simple_tag
@cache
def icon(name: str) -> str:
    shapes = format_html_join("", "<{}{}/>", ((tag, flatatt(attributes)) for tag, attributes in _icon_shapes()[name]))
    return format_html('<svg class="icon" viewBox="0 0 24 24" aria-hidden="true">{}</svg>', shapes)


@register.simple_tag(takes_context=True)
def nav_link(context: template.Context, url_name: str, label: str, icon_name: str, *args: Any) -> str:
    """A sidebar link. It is the current one where the page's `section` is its URL's name."""
    url = reverse(url_name, args=args)
    current = "page" if context.get("section") == url_name else "false"
    return format_html(
        '<a href="{}" aria-current="{}" title="{}">{}<span>{}</span></a>', url, current, label, icon(icon_name), label
    )


@register.simple_tag(takes_context=True)
def tab(context: template.Context, url_name: str, label: str, *args: Any) -> str:
    url = reverse(url_name, args=args)
    current = "page" if context["request"].path == url else "false"
    return format_html('<a href="{}" aria-current="{}">{}</a>', url, current, label)


@register.simple_tag(takes_context=True)
def rights(context: template.Context, cohort: Cohort | None) -> dict[str, bool]:
    """Which controls to draw: `may.admin`, `may.researcher`. Views do the enforcing."""
    role = cohort.role_of(context["request"].user) if cohort else None
    return {needed.value: role in needed.and_above for needed in Role}


@register.simple_tag
def suits(cohort: Cohort | None) -> dict[str, bool]:
    """Whether pages about `slides` and about `scans` are worth a link. A cohort with neither may yet get either."""
    if not cohort:
        return {}
    held = (Exists(rows.all()) for rows in (cohort.slides, cohort.published_models, cohort.scans))
    slides, models, scans = Cohort.objects.values_list(*held).get(pk=cohort.pk)
    return {"slides": slides or models or not scans, "scans": scans or not slides}


@register.inclusion_tag("parts/reading_due.html", takes_context=True)
def reading_due(context: template.Context) -> dict[str, Any]:
    """For pages on which a blinded reader would otherwise only find cases missing."""
    places = places_of(context["request"].user).filter(study__closed_at=None, readings__done=False)
    return {"due": places.exists()}


@register.simple_tag
def badge(state: str, label: str = "") -> str:
    return format_html('<span class="badge" data-state="{}">{}</span>', state, label or state.capitalize())


@register.filter
def percent(share: float, digits: int = 0) -> str:
    return f"{share:.{digits}%}"
