"""What a request is told when the fault is the installation's, such as a full disk."""

import sys

from django.core.exceptions import DisallowedHost
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.views import defaults

from cases.store import disk_is_full
from jobs.mishaps import lost_the_database

NO_ROOM = "The server's disk is full. Try again once an admin has made room. What was saved before is safe."
NO_DATABASE = "The database is busy or restarting. Try again in a minute. What was saved before is safe."
UNKNOWN_HOST = "Coverslip does not answer to this name. Its admin can set COVERSLIP_URL or COVERSLIP_HOSTS."


def outage_behind(error: BaseException | None) -> str:
    if error is None:
        return ""
    if disk_is_full(error):
        return NO_ROOM
    return NO_DATABASE if lost_the_database(error) else outage_behind(error.__cause__ or error.__context__)


def server_error(request: HttpRequest) -> HttpResponse:
    return _unavailable(request, sys.exception()) or defaults.server_error(request)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if isinstance(exception, DisallowedHost):
        return HttpResponse(UNKNOWN_HOST, content_type="text/plain", status=400)
    # Django takes a session that could not be saved for one that was deleted.
    return _unavailable(request, exception) or defaults.bad_request(request, exception)


def _unavailable(request: HttpRequest, error: BaseException | None) -> HttpResponse | None:
    if not (cause := outage_behind(error)):
        return None
    status = 507 if cause == NO_ROOM else 503
    if request.path.startswith("/api/"):
        return JsonResponse({"detail": cause}, status=status)
    return HttpResponse(render_to_string("unavailable.html", {"cause": cause}), status=status)
