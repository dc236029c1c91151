PACKAGES += numa
