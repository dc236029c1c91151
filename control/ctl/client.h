/* mayflyctl's end of the admin socket. On any other outcome than EXIT_DONE these calls have told
 * the user why, and `result` is NULL. */
#pragma once

#include "control/ctl/grammar.h"
#include "core/base/bytes.h"

/* NULL for the default. */
void client_choose_socket(const char *path);

/* Sends a request, shows its progress if it takes long, and sets `result` to a new reference. */
enum exit_code client_ask(json_t *request, json_t **result);
/* The same for a request that it releases. */
enum exit_code client_ask_new(json_t *request, json_t **result);
/* Has the server run a command, whose reply is of no interest. It releases the array `words`. */
enum exit_code client_run(json_t *words);

/* For a request that is answered in parts (control/admin/job.h). */
struct follower {
    /* Gets each part, and NULLs for a sign of life. Anything but EXIT_DONE hangs up. */
    enum exit_code (*take)(struct follower *follower, json_t *part, struct bytes raw);
    bool is_endless; /* SIGINT and SIGTERM act as `wants_end` does */
    bool wants_end;  /* asks the server to wrap up; parts may still follow */
};

enum exit_code client_follow(json_t *request, struct follower *follower, json_t **result);

/* Of the server that was last asked. */
const char *client_last_refusal(void);
/* Waits for the process to end, if it can be seen from here. */
void client_await_exit(void);
/* Whether refusals are kept from the user. */
extern bool client_is_quiet;
