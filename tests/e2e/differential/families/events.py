"""All the families together, with every keyspace event compared."""

USES = "*"
LISTENS = True
