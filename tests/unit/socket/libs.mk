SOURCES += dataplane/socket/sockets.c dataplane/stream
