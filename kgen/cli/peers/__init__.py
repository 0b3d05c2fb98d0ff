"""The libraries that `kgen bench` times beside kgen. Nothing else uses them."""

from importlib import import_module
from typing import TYPE_CHECKING

from kgen.errors import ArgumentError, unknown

if TYPE_CHECKING:
    from kgen.cli.peers.peer import Peer
    from kgen.runtime.stream import Stream

PEERS = {"numpy": "numpy_peer.NumPy", "torch": "torch_peer.Torch", "clblast": "clblast_peer.CLBlast"}


def load_peers(wanted: str | None, stream: "Stream") -> dict[str, "Peer"]:
    """The named peers, each of which must work on the device; without names, all that do."""
    names = list(PEERS) if wanted is None else wanted.lower().replace(",", " ").split()
    peers = {}
    for name in [] if names == ["none"] else names:
        if name not in PEERS:
            raise ArgumentError(unknown("peer", name, PEERS))
        module, _, kind = PEERS[name].partition(".")
        try:
            peers[name] = getattr(import_module(f"{__name__}.{module}"), kind)(stream)
        except (ImportError, OSError, ArgumentError) as error:
            if wanted is not None:
                raise ArgumentError(f"the peer {name} is not available: {error}; leave it out of --peers") from None
    return peers
