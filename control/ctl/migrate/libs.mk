PACKAGES += hiredis openssl
