"""Comparing replies: equal in value and in RESP type."""

from rig.resp import Set


class About:
    """A number that the clock moves. It stands for any within `tolerance` of it."""

    def __init__(self, value, tolerance):
        self.value, self.tolerance = value, tolerance

    def __repr__(self):
        return f"about {self.value}"


def same(ours, theirs):
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, About):
        return abs(ours.value - theirs.value) <= ours.tolerance
    if isinstance(ours, dict):
        return ours.keys() == theirs.keys() and all(same(ours[key], theirs[key]) for key in ours)
    if isinstance(ours, Set):
        return same(sorted(ours, key=repr), sorted(theirs, key=repr))
    if isinstance(ours, list):
        return len(ours) == len(theirs) and all(map(same, ours, theirs))
    return ours == theirs


def unordered(reply, _words=None):
    return type(reply)(sorted(reply, key=repr)) if isinstance(reply, list) else reply


def unordered_pairs(reply, _words=None):
    """For what is a map in RESP3, and a flat array in RESP2."""
    if isinstance(reply, list):
        return unordered([reply[at:at + 2] for at in range(0, len(reply), 2)])
    return reply


def shape_only(reply, _words=None):
    """Keeps the types of a reply, and its nulls, and drops its values."""
    if isinstance(reply, list):
        return type(reply)(map(shape_only, reply))
    if isinstance(reply, dict):
        return {key: shape_only(value) for key, value in reply.items()}
    if isinstance(reply, tuple):
        return reply if reply.kind in b"$*_" else reply.kind
    return type(reply).__name__
