SOURCES += core
