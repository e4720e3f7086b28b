"""Decides who may see the page, and keeps other sites from using a visitor's browser against it."""

import hmac
import os
import socket
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from flask import Flask, Response, request

from firmware_bridge import UserError

PASSWORD_VARIABLE, HOSTS_VARIABLE = "POWERRT_WEB_PASSWORD", "POWERRT_WEB_HOSTS"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def protect(app: Flask, host: str, is_loopback: bool) -> None:
    """Make `app` check each request's Host, Origin and password. It is to be served on `host`."""
    password = os.fsencode(os.environ.get(PASSWORD_VARIABLE, ""))
    if not (is_loopback or password):
        raise UserError(f"others could reach the page on {host}; put a password in {PASSWORD_VARIABLE}")
    machine = [] if is_loopback else [socket.gethostname(), f"{socket.gethostname()}.local"]
    names = {name.lower() for name in ("localhost", host, *machine, *os.environ.get(HOSTS_VARIABLE, "").split())}

    @app.before_request
    def check() -> Response | None:
        if not _is_own(request.headers.get("Host", ""), names, is_loopback):
            return _refusal(400, f"This page is not served under that name. To allow it, list it in {HOSTS_VARIABLE}.")
        if request.method not in ("GET", "HEAD") and _is_from_another_site():
            return _refusal(403, "The request came from another site.")
        given = (request.authorization and request.authorization.password) or ""
        if password and not hmac.compare_digest(given.encode(), password):
            refusal = _refusal(401, "Give the password, with any user name.")
            refusal.headers["WWW-Authenticate"] = 'Basic realm="powerrt", charset="UTF-8"'
            return refusal
        return None

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response


def _is_own(header: str, names: set[str], is_loopback: bool) -> bool:
    """Another site can point a name of its own at this machine, but cannot do so with an address."""
    with suppress(ValueError):
        name = urlsplit(f"//{header}").hostname or ""
        return name in names or ip_address(name).is_loopback or not is_loopback
    return False


def _is_from_another_site() -> bool:
    """Browsers send these headers with every form. A request with neither comes from a program of the user's."""
    origin, site = request.headers.get("Origin"), request.headers.get("Sec-Fetch-Site", "same-origin")
    return site != "same-origin" or (origin is not None and origin.partition("://")[2] != request.headers.get("Host"))


def _refusal(status: int, message: str) -> Response:
    return Response(message, status, mimetype="text/plain")
