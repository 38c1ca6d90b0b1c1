"""What a radar or a console needs to talk to the daemon, as protocol/README.md specifies."""

from sapper_protocol.console import Console, Pictures
from sapper_protocol.sender import Sender
from sapper_protocol.transport import LinkError, NoAnswer, Refused

__all__ = ["Console", "LinkError", "NoAnswer", "Pictures", "Refused", "Sender"]
