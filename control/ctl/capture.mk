PACKAGES += libpcap
