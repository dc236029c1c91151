"""Several databases, and moving between them."""


def flush(draw):
    return draw.options("SYNC", "ASYNC")


COMMANDS = {
    "SET": lambda draw: [draw.key(), draw.value(), *draw.options(["EX", draw.ttl()])],
    "GET": lambda draw: [draw.key()],
    "TTL": lambda draw: [draw.key()],
    "SELECT": lambda draw: [draw.database()],
    "MOVE": lambda draw: [draw.key(), draw.database()],
    "SWAPDB": lambda draw: [draw.database(), draw.database()],
    "DBSIZE": lambda draw: [],
    "FLUSHDB": flush,
    "FLUSHALL": flush,
}
WEIGHTS = {"SET": 4, "MOVE": 2, "FLUSHDB": 0.2, "FLUSHALL": 0.1}
