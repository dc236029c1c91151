PACKAGES += libssl libcrypto
LIBS += -lm
