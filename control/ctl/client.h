/* mayflyctl's end of the admin socket. */
#pragma once

#include "control/ctl/grammar.h"

/* NULL for the default. */
void client_choose_socket(const char *path);

/* Sends a request, follows it to its end if it is a job, and sets `result` to a new reference. On
 * any other outcome than EXIT_DONE it has told the user why, and `result` is NULL. */
enum exit_code client_ask(json_t *request, json_t **result);
