PACKAGES += libdpdk
FLAGS += -DALLOW_EXPERIMENTAL_API
LIBS += -Wl,--wrap=access,--wrap=readlink
SOURCES += $(addprefix dataplane/port/,ethdev.c lcore_port.c pci.c rss.c steering.c)
