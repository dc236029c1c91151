SOURCES += control/config/edit.c control/config/foreign.c control/config/loader.c control/config/syntax.c
