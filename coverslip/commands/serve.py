import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import click

from cases.errors import Refused
from coverslip.startup import start


@click.command()
@click.option("--demo", is_flag=True, help="Load the synthetic demo cohort.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--import-root",
    "import_roots",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="A folder that admins may import slides from. May be repeated.",
)
@click.option("--no-worker", is_flag=True, help="Leave jobs to a separate `coverslip worker`.")
@click.option(
    "--processes", type=click.IntRange(1, 64), default=1, envvar="COVERSLIP_WEB_PROCESSES", help="Web processes to run."
)
@click.option("--shared-socket", type=int, hidden=True, help="Serve on this descriptor until standard input closes.")
def command(
    demo: bool,
    port: int,
    host: str,
    import_roots: tuple[Path, ...],
    no_worker: bool,
    processes: int,
    shared_socket: int | None,
) -> None:
    """Serve the dashboard, with a worker for its jobs."""
    roots = [os.environ.get("COVERSLIP_IMPORT_ROOTS", ""), *map(str, import_roots)]
    os.environ["COVERSLIP_IMPORT_ROOTS"] = os.pathsep.join(roots)
    reached_at = "127.0.0.1" if host in ("", "0.0.0.0") else host  # browsers do not open 0.0.0.0
    os.environ["COVERSLIP_HOSTS"] = f"{os.environ.get('COVERSLIP_HOSTS', '')},{reached_at}"
    start()

    import uvicorn
    from django.conf import settings
    from django.urls import reverse

    from cases.first_admin import first_admin_token
    from jobs.child import tether

    listener = _listen(host, port) if shared_socket is None else socket.socket(fileno=shared_socket)
    server = uvicorn.Server(
        uvicorn.Config("coverslip.asgi:application", log_level="warning", lifespan="off", timeout_graceful_shutdown=3)
    )
    server.config.load()
    if shared_socket is not None:
        tether()
        server.run([listener])
        return
    if demo:
        from coverslip.demo.loading import load_demo

        load_demo(user=None)
    if not no_worker:
        _keep_running("worker", "--tethered")
    for _ in range(processes - 1):
        _keep_running("serve", f"--shared-socket={listener.fileno()}", sharing=(listener.fileno(),))

    address = f"http://{reached_at}:{listener.getsockname()[1]}"
    click.echo(f"Coverslip is running at {address}")
    if token := first_admin_token():
        link = f"{settings.PUBLIC_URL or address}{reverse('first-admin', args=[token])}"
        click.echo(f"Create the admin account (the link works once): {link}")
    server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), backlog=2048)
    except OSError as error:
        raise Refused(
            f"Cannot listen on {host}:{port} ({os.strerror(error.errno or 0)}). Try another --port."
        ) from error


def _keep_running(*arguments: str, sharing: tuple[int, ...] = ()) -> None:
    """Another `coverslip` command, which is started again if it ends and which ends with this one."""
    line = [sys.executable, "-P", "-m", "coverslip", *arguments]

    def keep() -> None:
        while True:
            with subprocess.Popen(line, stdin=subprocess.PIPE, pass_fds=sharing, start_new_session=True) as process:
                process.wait()
            time.sleep(1)

    threading.Thread(target=keep, daemon=True).start()
