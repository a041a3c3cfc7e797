import gc
import os

from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application
from django.urls import get_resolver, path, re_path

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "coverslip.settings")
pages = get_asgi_application()

from channels.auth import AuthMiddlewareStack  # noqa: E402
from channels.security.websocket import AllowedHostsOriginValidator  # noqa: E402

from coverslip.body_limit import BodyLimit  # noqa: E402
from coverslip.socket_origin import SameOrigin, deny  # noqa: E402
from jobs.sockets import JobProgressConsumer  # noqa: E402
from slides.tile_route import TileRoute  # noqa: E402

sockets = URLRouter([path("ws/jobs/<int:pk>/", JobProgressConsumer.as_asgi()), re_path("", deny)])

application = ProtocolTypeRouter(
    {
        "http": TileRoute(BodyLimit(pages)),
        "websocket": AllowedHostsOriginValidator(SameOrigin(AuthMiddlewareStack(sockets))),
    }
)

# A full garbage collection holds up some request by a tenth of a second. So the views are loaded now and set aside with
# all other code, and collections are made rare.
get_resolver().reverse_dict  # noqa: B018
gc.freeze()
gc.set_threshold(10_000)
