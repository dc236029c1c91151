PACKAGES += liblzf libisal
