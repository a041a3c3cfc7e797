"""`/health`, for load balancers and container engines. It needs no sign-in, so it says only what works."""

import os
from collections.abc import Callable

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from jobs.models import Job
from jobs.presence import live_workers

REDIS_SECONDS = 2


@login_not_required
@require_safe
def health(request: HttpRequest) -> JsonResponse:
    """Pages work without Redis or a worker, so only the database and the storage decide the status."""
    needed = {"database": _passes(Job.objects.exists), "storage": os.access(settings.HOME, os.W_OK)}
    others = {"worker": needed["database"] and bool(live_workers())}
    if settings.REDIS_URL:
        others["redis"] = _passes(_ping_redis)
    return JsonResponse(needed | others, status=200 if all(needed.values()) else 503)


def _passes(check: Callable[[], object]) -> bool:
    try:
        check()
    except Exception:
        return False
    return True


def _ping_redis() -> None:
    from redis import Redis

    with Redis.from_url(
        settings.REDIS_URL, socket_timeout=REDIS_SECONDS, socket_connect_timeout=REDIS_SECONDS
    ) as redis:
        redis.ping()
