"""A session lasts SESSION_COOKIE_AGE from its user's last action. A page that merely polls does not prolong it."""

import time

from django.contrib.auth import SESSION_KEY
from django.contrib.sessions.backends.base import UpdateError
from django.http import HttpRequest
from django.utils.deprecation import MiddlewareMixin

# Sessions are saved this seldom, since saving takes the database's write lock.
GRAIN_SECONDS = 20


class ActivityMiddleware(MiddlewareMixin):
    def process_request(self, request: HttpRequest) -> None:
        acted = request.method not in ("GET", "HEAD") or request.headers.get("Accept", "").startswith("text/html")
        if acted and SESSION_KEY in request.session:
            now = time.time()
            if now - request.session.get("acted_at", 0) > GRAIN_SECONDS:
                request.session["acted_at"] = now
                try:
                    request.session.save()
                except UpdateError:  # on a full disk, an admin must still reach the page that makes room
                    request.session.modified = False
