SOURCES += tests/unit/core/rig.c tests/unit/core/audit.c tests/unit/core/primary.c
