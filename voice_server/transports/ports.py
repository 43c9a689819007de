"""Finds a UDP port for a call's audio."""

import errno
import random
import socket

from voice_server.errors import Unavailable

ANY_EVEN = (49152, 65534)
RECEIVE_BUFFER_BYTES = 256 * 1024  # for the packets that come at once after a stall


def bound_socket(address: str, ports: tuple[int, int] | None, *, even: bool = False) -> socket.socket:
    """Return a UDP socket bound to a free port in `ports`, or raise `Unavailable`."""
    first, last = ports or (ANY_EVEN if even else (0, 0))
    choices = range(first + first % 2, last + 1, 2) if even else range(first, last + 1)
    start = random.randrange(len(choices) or 1)  # so that a new call does not get an old one's stray packets
    udp = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM)
    for step in range(len(choices)):
        try:
            udp.bind((address, choices[(start + step) % len(choices)]))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                udp.close()
                raise
        else:
            udp.setblocking(False)
            udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
            return udp
    udp.close()
    raise Unavailable("Every UDP port of media_ports is in use.")
