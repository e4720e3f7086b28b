"""Serves the page of devices and alarms, from threads of its own that last as long as the process."""

import logging
import socket
import threading
from ipaddress import ip_address

from flask import Flask
from waitress.server import create_server

from firmware_bridge import UserError
from runtime.guard import Guard
from runtime.outputs import listening_address
from runtime.web.access import protect
from runtime.web.pages import add_pages

THREADS = 4


def new_app(guard: Guard, host: str) -> Flask:
    """Return the page as an application that is to be served on the address `host`."""
    app = Flask(__name__)
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    protect(app, host, ip_address(socket.getaddrinfo(host, None)[0][4][0]).is_loopback)
    add_pages(app, guard)
    return app


def serve_page(guard: Guard, address: str) -> str:
    """Serve on `address`, which is host:port, or a port alone for loopback only. Return the page's URL."""
    logging.getLogger("waitress").setLevel(logging.ERROR)
    try:
        host, port = listening_address(address)
        app, (family, *_, place) = new_app(guard, host), socket.getaddrinfo(host, port)[0]
        listener = socket.create_server(place[:2], family=family)
    except UserError:
        raise
    except (ValueError, OSError) as error:
        raise UserError(f"cannot serve the page on {address} ({error}); give a free port, or host:port") from None
    server = create_server(app, sockets=[listener], threads=THREADS, max_request_body_size=10_000)
    threading.Thread(target=server.run, name="powerrt page", daemon=True).start()
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
