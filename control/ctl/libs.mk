PACKAGES += smartcols
