"""All the families together."""

USES = "*"
