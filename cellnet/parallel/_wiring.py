"""Checks how a chain's links are wired, and orders their messages so that no two ranks wait for each other."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple


class Link(NamedTuple):
    """Where a link is, and the ranks that it receives from and sends to. No ranks stand for None."""

    rank: int
    number: int
    name: str
    rank_in: tuple[int, ...]
    rank_out: tuple[int, ...]

    def __str__(self) -> str:
        ins, outs = (list(ranks) if len(ranks) > 1 else (*ranks, None)[0] for ranks in (self.rank_in, self.rank_out))
        return f"link {self.number} of rank {self.rank} ({self.name}, rank_in={ins}, rank_out={outs})"


Wiring = Mapping[int, Sequence[Link]]
#: What to do with a link or its output, and the rank at the other end.
Step = tuple[Literal["run", "send", "receive"], Link, int]


def named(links: Sequence[Link]) -> set[int]:
    """The ranks that `links` send to or receive from."""
    return {rank for link in links for rank in (*link.rank_in, *link.rank_out)}


def schedule(wiring: Wiring, rank: int) -> list[Step]:
    """The steps of `rank`.

    A send may block until it is received. So all ranks work out one order of all messages, and each does its part of
    that. In each round every rank runs its next link if it can, and then the outputs travel, needed yet or not.
    """
    if faults := list(_unmatched(wiring)):
        raise ValueError(f"The chain's sends and receives do not pair up. {' '.join(faults)}")
    steps: list[Step] = []
    waiting = {owner: list(wiring[owner]) for owner in sorted(wiring)}
    arrived = {owner: Counter[int]() for owner in wiring}
    while heads := [links[0] for links in waiting.values() if links]:
        ready = [link for link in heads if Counter(link.rank_in) <= arrived[link.rank]]
        if not ready:
            stuck = (f"{link} waits for rank {min(Counter(link.rank_in) - arrived[link.rank])}" for link in heads)
            raise ValueError(
                f"The chain would deadlock: {'; '.join(stuck)}. Add each link after those that it depends on."
            )
        steps += [("run", link, rank) for link in ready if link.rank == rank]
        for link in ready:
            del waiting[link.rank][0]
            arrived[link.rank].subtract(link.rank_in)
            for target in link.rank_out:
                arrived[target][link.rank] += 1
                if link.rank == rank:
                    steps.append(("send", link, target))
                elif target == rank:
                    steps.append(("receive", link, link.rank))
    return steps


def _unmatched(wiring: Wiring) -> Iterator[str]:
    for source in sorted(wiring):
        for target in sorted(wiring):
            sends = [link for link in wiring[source] for rank in link.rank_out if rank == target]
            receives = [link for link in wiring[target] for rank in link.rank_in if rank == source]
            for link in sends[len(receives) :]:
                yield f"What {link} sends to rank {target} is left over: add {source} to a rank_in there."
            for link in receives[len(sends) :]:
                yield f"What {link} needs from rank {source} is missing: add {target} to a rank_out there."
