PACKAGES += libevent_core libevent_extra
