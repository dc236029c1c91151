PACKAGES += libmd
