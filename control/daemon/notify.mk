PACKAGES += libsystemd
