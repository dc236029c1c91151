PACKAGES += lua5.1 lua5.1-cjson lua5.1-bitop libmd
