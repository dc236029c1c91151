/* Reads passwords from a file or a terminal, which keeps them off the command line. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* Reads one line as a new string, without echo on a terminal. Returns NULL at the end of input. */
json_t *secret_read(FILE *input, const char *prompt);
