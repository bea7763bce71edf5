"""Binds the listening sockets of an endpoint."""

import errno
import socket

from collector.errors import UserError
from collector.support.endpoint import Endpoint

_ADDRESS_UNAVAILABLE_ERRNOS = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


def bind_sockets(endpoint: Endpoint, key: str) -> list[socket.socket]:
    """Bind a socket for each address of the host, all on the same port. `key` names the option in error messages.

    If any address is in use, all fail: `localhost` must not reach different processes over IPv4 and IPv6.
    """
    sockets: list[socket.socket] = []
    try:
        address_infos = socket.getaddrinfo(endpoint.host or None, 0, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        for family, _, _, _, (host, _, *scope) in dict.fromkeys(address_infos):
            port = sockets[0].getsockname()[1] if sockets else endpoint.port
            is_dual_stack = endpoint.host == "::" and socket.has_dualstack_ipv6()
            try:
                sockets.append(socket.create_server((host, port, *scope), family=family, dualstack_ipv6=is_dual_stack))
            except OSError as error:
                if error.errno not in _ADDRESS_UNAVAILABLE_ERRNOS:
                    raise
    except (OSError, UnicodeError) as error:
        for bound_socket in sockets:
            bound_socket.close()
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise create_listen_error(endpoint, key, "the port is already in use") from None
        raise create_listen_error(endpoint, key, str(getattr(error, "strerror", error))) from None
    if not sockets:
        raise create_listen_error(endpoint, key, "the address is not assigned to a local interface")
    return sockets


def create_listen_error(endpoint: Endpoint, key: str, cause: str) -> UserError:
    return UserError(f"cannot listen on {endpoint}: {cause}. Choose another address in {key}")
