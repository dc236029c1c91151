PACKAGES += libmnl
