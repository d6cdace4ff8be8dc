"""The address and timeout guard for every outbound request to a URL that an admin configured."""

import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

import requests.sessions
import urllib3.util.connection
from django.conf import settings
from django.utils.translation import gettext as _
from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url

from common.exceptions import InvalidInputError

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# `ipaddress` classifies these as global, but they reach a cloud host's internal services.
_CLOUD_HOST_NETWORKS = [ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32")]


class BlockedAddressError(OSError):
    """The host resolves to no allowed address. The message is its first blocked address."""


def validate_webhook_url(url: str) -> str:
    """Return `url` stripped, if well formed. Its IP address is checked on each connection, since DNS can change."""
    url = url.strip()
    if not url:
        return ""
    try:
        parts = parse_url(url)
    except LocationParseError:
        parts = None
    if not (parts and parts.scheme in ("http", "https") and parts.host and url.isprintable() and " " not in url):
        raise InvalidInputError(_("A webhook is an address such as https://agent.example.com/sayso."), field="webhook")
    if parts.auth:
        detail = _("Leave the name and password out of the webhook's address. Its requests are signed instead.")
        raise InvalidInputError(detail, field="webhook")
    return url


def is_address_allowed(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        nat64_address = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = nat64_address or address.ipv4_mapped or address.sixtofour or address
    if any(address in network for network in settings.SAYSO_WEBHOOK_ALLOW):
        return True
    if isinstance(address, IPv6Address):
        return address.is_global and address in _GLOBAL_UNICAST
    return address.is_global and not address.is_multicast and not any(address in net for net in _CLOUD_HOST_NETWORKS)


@contextmanager
def guard_outbound_requests() -> Iterator[list[requests.Response]]:
    """Restrict this thread's HTTP requests to allowed addresses, and to SAYSO_WEBHOOK_TIMEOUT seconds in total.

    Yield a list that collects the responses which `requests` receives.
    Raise BlockedAddressError or TimeoutError on exit, even if the HTTP library caught or wrapped it.
    """
    guard = _ConnectionGuard()
    token = _active_guard.set(guard)
    # A socket timeout restarts with each byte received, so a slow response would never trigger it.
    timer = threading.Timer(settings.SAYSO_WEBHOOK_TIMEOUT, guard.abort_connections)
    timer.start()
    try:
        yield guard.responses
    finally:
        timer.cancel()
        _active_guard.reset(token)
        for sock in guard.sockets:
            sock.close()
        if guard.error:
            raise guard.error


class _ConnectionGuard:
    def __init__(self) -> None:
        self.sockets: list[socket.socket] = []
        self.responses: list[requests.Response] = []
        self.error: OSError | None = None

    def connect(self, host: str, port: int, **kwargs: Any) -> socket.socket:
        addresses = [str(info[4][0]) for info in socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)]
        allowed_addresses = [address for address in addresses if is_address_allowed(ip_address(address))]
        if not allowed_addresses:
            self.error = BlockedAddressError(addresses[0])
        last_error, timeout = OSError(), settings.SAYSO_WEBHOOK_TIMEOUT
        for address in allowed_addresses:
            if self.error:
                break
            try:
                # Connect to the checked address: `host` might resolve differently a second time.
                sock = _original_create_connection((address, port), timeout / len(allowed_addresses), **kwargs)
            except OSError as error:
                last_error = error
                continue
            sock.settimeout(timeout)
            self.sockets.append(sock.dup())  # TLS wrapping detaches the original socket.
            if not self.error:
                return sock
            sock.close()
        raise self.error or last_error

    def abort_connections(self) -> None:
        self.error = TimeoutError()
        for sock in self.sockets:
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)


def _create_connection(address: tuple[str, int], *args: Any, **kwargs: Any) -> socket.socket:
    guard = _active_guard.get()
    return guard.connect(*address, **kwargs) if guard else _original_create_connection(address, *args, **kwargs)


def _get_environ_proxies(*args: Any, **kwargs: Any) -> dict[str, str]:
    """Return no proxies inside the guard, since a proxy connects unchecked. Other requests, such as OIDC, keep them."""
    return {} if _active_guard.get() else requests.utils.get_environ_proxies(*args, **kwargs)


def _dispatch_hook(key: str, hooks: Mapping | None, hook_data: requests.Response, **kwargs: Any) -> requests.Response:
    """Record the response `hook_data` in the active guard, then run the hooks as `requests` would."""
    if guard := _active_guard.get():
        guard.responses.append(hook_data)
    return requests.hooks.dispatch_hook(key, hooks, hook_data, **kwargs)


def install_guard_patches() -> None:
    """Patch the three functions that all of Apprise's requests pass through, since it accepts no session."""
    urllib3.util.connection.create_connection = _create_connection
    requests.sessions.get_environ_proxies = _get_environ_proxies
    requests.sessions.dispatch_hook = _dispatch_hook


_active_guard: ContextVar[_ConnectionGuard | None] = ContextVar("outbound_guard", default=None)
_original_create_connection = urllib3.util.connection.create_connection
