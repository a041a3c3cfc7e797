"""Settings from environment variables, each refused in one line if it cannot work."""

import math
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cases.errors import Refused

_CONNECTION = {
    "connect_timeout": 10,
    # A server that vanishes without a word is noticed within a minute.
    "keepalives_idle": 20,
    "keepalives_interval": 10,
    "tcp_user_timeout": 50_000,
    # A client that is paused or cut off in mid-transaction must not keep the write lock.
    "options": "-c idle_in_transaction_session_timeout=60s",
}


def database(url: str, home: Path) -> dict[str, Any]:
    return _postgresql(url) if url else _sqlite(home)


def _sqlite(home: Path) -> dict[str, Any]:
    return {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": home / "coverslip.sqlite3",
        "OPTIONS": {
            # A deferred transaction that reads and then writes fails at once when another process writes.
            "transaction_mode": "IMMEDIATE",
            "timeout": 60,
            # With anything less than FULL, a power cut can undo the last commits.
            "init_command": "PRAGMA journal_mode=WAL;PRAGMA synchronous=FULL;PRAGMA secure_delete=ON;",
        },
    }


def _postgresql(url: str) -> dict[str, Any]:
    try:
        from psycopg import ProgrammingError
        from psycopg.conninfo import conninfo_to_dict
    except ImportError as error:
        raise Refused("PostgreSQL needs more packages: pip install 'coverslip[scale]'") from error
    try:
        parts = conninfo_to_dict(url)
    except ProgrammingError:
        parts = {}  # its message would quote the password
    if "dbname" not in parts:
        raise Refused("COVERSLIP_DATABASE_URL must look like postgresql://user:password@host:5432/database")
    names = {"NAME": "dbname", "USER": "user", "PASSWORD": "password", "HOST": "host", "PORT": "port"}
    named = {setting: parts.pop(part, "") for setting, part in names.items()}
    return {"ENGINE": "coverslip.postgresql", **named, "OPTIONS": _CONNECTION | parts}


def channel_layers(redis_url: str) -> dict[str, Any]:
    if not redis_url:
        return {}
    if not find_spec("channels_redis"):
        raise Refused("Redis needs more packages: pip install 'coverslip[scale]'")
    if urlsplit(redis_url).scheme not in ("redis", "rediss", "unix"):
        raise Refused("COVERSLIP_REDIS_URL must look like redis://:password@host:6379/0")
    return {"default": {"BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer", "CONFIG": {"hosts": [redis_url]}}}


def public_origin(url: str) -> str:
    parts = urlsplit(url)
    if url and (parts.scheme != "https" or not parts.hostname or parts.path.strip("/") or parts.query):
        raise Refused("COVERSLIP_URL must look like https://coverslip.example.org, with no path.")
    return url.rstrip("/").lower().removesuffix(":443")


def positive_number(environment: Mapping[str, str], variable: str, default: float) -> float:
    with suppress(ValueError):
        if 0 < (number := float(environment.get(variable) or default)) < math.inf:
            return number
    raise Refused(f"{variable} must be a number above 0, such as {default}.")


def time_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key if name else "UTC"
    except (ValueError, OSError, ZoneInfoNotFoundError) as error:
        raise Refused("COVERSLIP_TIME_ZONE must look like Europe/Berlin.") from error


def single_sign_on(environment: Mapping[str, str]) -> dict[str, str] | None:
    given = {
        key: environment.get(f"COVERSLIP_OIDC_{key.upper()}", "") for key in ("issuer", "client_id", "client_secret")
    }
    if not any(given.values()):
        return None
    if not all(given.values()) or not given["issuer"].startswith("https://"):
        raise Refused("Single sign-on needs COVERSLIP_OIDC_ISSUER (an https:// URL), _CLIENT_ID and _CLIENT_SECRET.")
    if not find_spec("authlib"):
        raise Refused("Single sign-on needs more packages: pip install 'coverslip[sso]'")
    return given
