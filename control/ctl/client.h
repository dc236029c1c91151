/* mayflyctl's end of the admin socket. */
#pragma once

#include <jansson.h>

enum exit_code { EXIT_DONE, EXIT_REFUSED, EXIT_USAGE, EXIT_UNREACHABLE };

/* Sends one request, which it releases, and sets `result` to a new reference. On any other outcome
 * than EXIT_DONE it has told the user why. */
enum exit_code client_ask(const char *socket_path, json_t *request, json_t **result);
