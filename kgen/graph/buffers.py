"""Which temporaries can take turns in one buffer."""

from collections.abc import Iterable, Sequence

from kgen.graph.nodes import Storage


def sharing(uses: Sequence[Iterable[Storage]]) -> list[list[Storage]]:
    """Groups whose lives don't overlap, each with its largest first, given what each launch uses."""
    first: dict[Storage, int] = {}
    lives: dict[Storage, int] = {}  # one bit per launch
    for moment, storages in enumerate(uses):
        for storage in storages:
            lives[storage] = (2 << moment) - (1 << first.setdefault(storage, moment))
    groups: list[list[Storage]] = []
    busy: list[int] = []
    for storage in sorted(lives, key=lambda storage: -storage.size):
        smallest_first = reversed(range(len(groups)))
        number = next((n for n in smallest_first if not busy[n] & lives[storage]), len(groups))
        if number == len(groups):
            groups.append([])
            busy.append(0)
        groups[number].append(storage)
        busy[number] |= lives[storage]
    return groups
