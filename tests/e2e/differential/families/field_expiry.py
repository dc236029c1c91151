"""The TTLs of a hash's fields. Redis 7.0 has none, so with that oracle only HSET is compared."""

from differential import Script
from differential.families import expiry, hashes

FIELDS = [b"f", b"g", b"", 7, b"\x00\xff"]


def field_list(draw, with_values=False):
    names = draw.choices(FIELDS, k=draw.randint(1, 3))
    count = len(names) if draw.chance(0.95) else draw.choice([0, -1, 1, 9, "x"])
    words = (word for name in names for word in [name, hashes.value(draw)][:1 + with_values])
    return [draw.any_case("FIELDS"), count, *words]


def around(draw, options, fields):
    """Options may come before the fields or after them."""
    return [*options, *fields] if draw.chance(0.8) else [*fields, *options]


def expire(name, time_of, per_second):
    """A garbled command could take a small number for a TTL, so these are never spoiled."""
    return lambda draw: Script([[
        name, draw.key(), getattr(draw, time_of)(per_second),
        *around(draw, draw.options("NX", "XX", "GT", "LT", probability=0.15), field_list(draw))]])


def access(name, *options, with_values=False):
    return lambda draw: Script([[name, draw.key(), *around(
        draw, draw.options(*options, *draw.expiry_options(), probability=0.15),
        field_list(draw, with_values))]])


def for_each_field(normalise):
    return lambda reply, words: [normalise(each, words) for each in reply]


COMMANDS = {
    "HSET": lambda draw: [draw.key(), *field_list(draw, with_values=True)[2:]],
    "HEXPIRE": expire("HEXPIRE", "ttl", 1),
    "HPEXPIRE": expire("HPEXPIRE", "ttl", 1000),
    "HEXPIREAT": expire("HEXPIREAT", "deadline", 1),
    "HPEXPIREAT": expire("HPEXPIREAT", "deadline", 1000),
    "HGETEX": access("HGETEX", "PERSIST"),
    "HSETEX": access("HSETEX", "FNX", "FXX", "KEEPTTL", with_values=True),
    **{name: lambda draw: [draw.key(), *field_list(draw)]
       for name in ("HTTL", "HPTTL", "HEXPIRETIME", "HPEXPIRETIME", "HPERSIST", "HGETDEL")},
}
WEIGHTS = {"HSET": 3, "HSETEX": 3}
NORMALISERS = {f"H{name}": for_each_field(normalise)
               for name, normalise in expiry.NORMALISERS.items()}
