# libbacktrace comes with gcc, in a directory that clang and clang-tidy do not search for headers.
FLAGS += -idirafter "`gcc -print-file-name=include`"
LIBS += -lbacktrace -Wl,--wrap=pthread_create
