SOURCES += dataplane/socket/sockets.c dataplane/socket/kernel_stream.c
