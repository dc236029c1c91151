/* The client side of the admin socket. Unless a function returns EXIT_DONE, it has printed the
 * reason for its failure and set `result` to NULL. */
#pragma once

#include "control/ctl/grammar.h"
#include "core/base/bytes.h"

/* Sets the path of the admin socket. NULL searches the default locations. */
void client_choose_socket(const char *path);

/* Sends a request, shows its progress if it takes long, and sets `result` to a new reference. */
enum exit_code client_ask(json_t *request, json_t **result);
/* Like client_ask, but also releases the request. */
enum exit_code client_ask_new(json_t *request, json_t **result);
/* Runs a Redis command on the server and discards its reply. It releases the array `words`. */
enum exit_code client_run(json_t *words);

/* The receiver for a request that is answered in parts (see control/admin/job.h). */
struct follower {
    /* Receives each part, or NULL for a progress line. Any result but EXIT_DONE disconnects. */
    enum exit_code (*take)(struct follower *follower, json_t *part, struct bytes raw);
    bool is_endless; /* SIGINT and SIGTERM have the effect of `wants_end` */
    bool wants_end;  /* asks the server to finish; more parts may still arrive */
};

enum exit_code client_follow(json_t *request, struct follower *follower, json_t **result);

/* Returns the error message of the last request. */
const char *client_last_refusal(void);
/* Waits for the server's process to exit, if it is visible in this PID namespace. */
void client_await_exit(void);
/* If set, the server's error messages are not printed. */
extern bool client_is_quiet;
/* A request fails if the server is silent for this long. */
enum { CLIENT_TIMEOUT_S = 30 };
extern int client_timeout_s;
