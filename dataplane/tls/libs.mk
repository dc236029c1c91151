PACKAGES += libssl libcrypto
