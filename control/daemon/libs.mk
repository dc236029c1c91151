PACKAGES += libevent_core
