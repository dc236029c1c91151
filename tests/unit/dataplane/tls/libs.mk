PACKAGES += libssl libcrypto
# All of TLS but handshake_threads.c, which wire.c replaces.
SOURCES += tests/unit/core/rig.c \
	$(filter-out %/handshake_threads.c,$(wildcard dataplane/tls/*.c))
