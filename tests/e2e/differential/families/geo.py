"""The geo commands, away from the poles and the date line, where Redis misses members."""

from differential import Script, shape_only

TOWNS = [(13.361389, 38.115556), (13.4, 38.1), (-73.9857, 40.7484), (0, 0), (151.2, -33.87)]


def member(draw):
    return draw.choice([b"a", b"b", b"", b"7", b"m%d" % draw.randint(0, 30)])


def position(draw):
    if draw.chance(0.03):
        return draw.choice([[181, 0], [0, 85.06], ["inf", 0], ["x", 1], [1, "nan"]])
    spread = draw.choice([0.0001, 0.01, 1, 10])
    return [repr(value + draw.uniform(-spread, spread)) for value in draw.choice(TOWNS)]


def unit(draw):
    return draw.any_case(draw.choice(["m", "km", "km", "mi", "ft"] if draw.chance(0.98) else "x"))


def length(draw):
    return draw.choice([0, 0.5, 20, 150, 700] if draw.chance(0.97) else [-1, "x"])


def fill(draw, key):
    """Makes the key anew, with no two members at one place, so that no distances tie."""
    count = draw.choice([3, 3, 20, 20, 150])
    names = [b"a", b"b", *(b"m%d" % number for number in range(count))]
    places = [[repr(value + draw.uniform(-spread, spread)) for value in draw.choice(TOWNS)]
              for spread in (draw.choice([0.1, 1, 10]) for _ in names)]
    return [["DEL", key], ["GEOADD", key, *(word for place, name in zip(places, names)
                                            for word in (*place, name))]]


def search(draw):
    key = draw.key()
    centre, circle = draw.choice([position(draw), [member(draw)]]), [length(draw), unit(draw)]
    order = draw.options(draw.choice(["ASC", "desc"]), ["COUNT", draw.choice([1, 3, 40, 0, "x"])])
    extras = draw.options("WITHDIST", "WITHHASH", "WITHCOORD")
    area = [*(["FROMLONLAT" if len(centre) == 2 else "FROMMEMBER", *centre] * draw.chance(0.97)),
            *draw.choice([["BYRADIUS", *circle], ["BYBOX", length(draw), *circle]])]
    radius = "GEORADIUS" if len(centre) == 2 else "GEORADIUSBYMEMBER"
    stores = [draw.choice(["STORE", "STOREDIST"]), draw.key()]
    return Script([*(fill(draw, key) if draw.chance(0.9) else [["DEL", key]]), draw.choice([
        ["GEOSEARCH", key, *area, *order, *extras],
        ["GEOSEARCH", key, *area, *draw.options(["COUNT", 2], probability=0.9), "ANY", *extras],
        ["GEOSEARCHSTORE", draw.key(), key, *area, *order, *draw.options("STOREDIST"),
         *draw.options("WITHDIST", probability=0.05)],
        [radius + draw.choice(["", "_RO"]), key, *centre, *circle, *order,
         *draw.choice([extras, extras, stores, extras + stores])]])])


def by_value(reply, _words=None):
    """Redis 7.0 prints coordinates with 17 decimals, and later versions with as few as will do."""
    if isinstance(reply, list) and len(reply) == 2 and all(map(is_number, reply)):
        return [round(float(getattr(value, "text", value)), 14) for value in reply]
    return [by_value(each) for each in reply] if isinstance(reply, list) else reply


def is_number(value):
    text = getattr(value, "text", value)
    return isinstance(text, bytes) and text.lstrip(b"-").replace(b".", b"").replace(
        b"e-", b"").isdigit()


def found(reply, words):
    options = {word.upper() for word in words}
    if b"ANY" in options:
        return shape_only(reply, words)
    if not isinstance(reply, list):
        return reply
    reply = [by_value(each) for each in reply]
    return reply if options & {b"ASC", b"DESC", b"COUNT"} else sorted(reply, key=repr)


COMMANDS = {
    "GEOADD": lambda draw: [draw.key(), *draw.options("NX", "XX", "CH", probability=0.15),
                            *draw.several(lambda: [*position(draw), member(draw)])],
    "GEOPOS": lambda draw: [draw.key(), *draw.several(lambda: [member(draw)])],
    "GEOHASH": lambda draw: [draw.key(), *draw.several(lambda: [member(draw)])],
    "GEODIST": lambda draw: [draw.key(), member(draw), member(draw), *draw.options(unit(draw))],
    "search": search,
}
WEIGHTS = {"GEOADD": 2, "search": 2}
NORMALISERS = {"GEOPOS": by_value, **dict.fromkeys(
    "GEOSEARCH GEORADIUS GEORADIUS_RO GEORADIUSBYMEMBER GEORADIUSBYMEMBER_RO".split(), found)}
ALONE = True
