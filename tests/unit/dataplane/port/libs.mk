PACKAGES += libdpdk
FLAGS += -DALLOW_EXPERIMENTAL_API
SOURCES += dataplane/port/rss.c dataplane/port/steering.c
