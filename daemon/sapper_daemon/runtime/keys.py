"""The key directory: the daemon's CURVE key, and each client key's rights."""

import os
import re
from pathlib import Path
from typing import get_args

import zmq

from sapper_config.base import InputError
from sapper_protocol.fields import Right
from sapper_protocol.transport import Key

RIGHTS: tuple[Right, ...] = get_args(Right)


class KeyStore:
    """Holds daemon.key, and for each right a directory of NAME.public files.

    It is read at each connection and command, so a change needs no restart.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._daemon_key_path = path / "daemon.key"

    def read_daemon_key(self) -> Key:
        if not self._daemon_key_path.exists():
            raise InputError(f"{self.path} holds no keys: make them with `sapper keys NAME`")
        return Key.read(self._daemon_key_path)

    def add_key(self, name: str, rights: list[Right], out: Path) -> None:
        """Writes a new client's key to `out`, and lists it."""
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
            raise InputError(f"{name!r} cannot name a key: use letters, digits, '.', '_' and '-'")
        if name in self.list_clients():
            raise InputError(f"{name} already has a key: revoke it first")
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._daemon_key_path.exists():
            public, secret = zmq.curve_keypair()
            _write_secret(self._daemon_key_path, Key(public, secret, public))
        public, secret = zmq.curve_keypair()
        _write_secret(out, Key(public, secret, self.read_daemon_key().public))
        for right in rights:
            (self.path / right).mkdir(exist_ok=True)
            (self.path / right / f"{name}.public").write_bytes(public + b"\n")

    def revoke_key(self, name: str) -> None:
        rights = self.list_clients().get(name)
        if not rights:
            raise InputError(f"{self.path} lists no key named {name!r}")
        for right in rights:
            (self.path / right / f"{name}.public").unlink()

    def list_clients(self) -> dict[str, list[Right]]:
        clients: dict[str, list[Right]] = {}
        for right in RIGHTS:
            for file in sorted((self.path / right).glob("*.public")):
                clients.setdefault(file.stem, []).append(right)
        return clients

    def identify_key(self, public: bytes) -> tuple[str | None, list[Right]]:
        """Return the name and the rights of a public key."""
        names = {right: name for right in RIGHTS if (name := self._find_key_name(right, public))}
        return next(iter(names.values()), None), list(names)

    def _find_key_name(self, right: str, public: bytes) -> str | None:
        """Return the name of the key, if it has `right`."""
        for file in (self.path / right).glob("*.public"):
            try:
                if file.read_bytes().strip() == public:
                    return file.stem
            except OSError:
                continue
        return None

    def callback(self, domain: str, public: bytes) -> bool:
        """For ZeroMQ's authenticator. A socket's domain lists the rights that may connect."""
        return any(self._find_key_name(right, public) for right in domain.split())


def _write_secret(path: Path, key: Key) -> None:
    try:
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(key.to_toml())
    except FileExistsError:
        raise InputError(f"{path} exists, and a key is never overwritten") from None
