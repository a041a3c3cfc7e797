"""The real settings in a throwaway home, which the servers and workers that tests start share.

With COVERSLIP_TEST_POSTGRES=1, the database is a throwaway PostgreSQL.
"""

import atexit
import os
import shutil
import tempfile

from tests.services import Postgres

for variable in ("COVERSLIP_DATABASE_URL", "COVERSLIP_REDIS_URL", "COVERSLIP_URL"):
    os.environ.pop(variable, None)  # never a real installation's
if os.environ.get("COVERSLIP_TEST_POSTGRES"):
    _postgres = Postgres().__enter__()
    atexit.register(_postgres.__exit__)
    _patient = "?options=-cidle_in_transaction_session_timeout%3D0"  # a whole test may be one transaction
    os.environ["COVERSLIP_DATABASE_URL"] = _postgres.new_database() + _patient
os.environ["COVERSLIP_HOME"] = tempfile.mkdtemp(prefix="coverslip-test-")
os.environ["COVERSLIP_IMPORT_ROOTS"] = tempfile.mkdtemp(prefix="coverslip-roots-")
# Playwright's synchronous API runs an event loop in the test's thread.
os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"
for variable in ("COVERSLIP_HOME", "COVERSLIP_IMPORT_ROOTS"):
    atexit.register(shutil.rmtree, os.environ[variable], ignore_errors=True)

from coverslip.settings import *  # noqa: E402, F403
from coverslip.settings import DATABASES  # noqa: E402

DATABASES["default"]["TEST"] = {"NAME": str(DATABASES["default"]["NAME"])}
if "init_command" in DATABASES["default"]["OPTIONS"]:
    DATABASES["default"]["OPTIONS"]["init_command"] += "PRAGMA synchronous=OFF;"  # a test's own rows need not last
