PACKAGES += libssl libcrypto
# All of TLS but handshakers.c, which wire.c stands in for.
SOURCES += tests/unit/core/rig.c \
	$(filter-out %/handshakers.c,$(wildcard dataplane/tls/*.c))
