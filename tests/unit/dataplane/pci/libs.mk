PACKAGES += libdpdk
FLAGS += -DALLOW_EXPERIMENTAL_API
LIBS += -Wl,--wrap=access,--wrap=readlink
SOURCES += $(addprefix dataplane/port/,ethdev.c lane.c pci.c rss.c steering.c)
