/* Runs the requests of the clients that are ready, a batch at a time. */
#pragma once

#include "core/base/base.h"

MUST_CHECK bool serve_open(void);
void serve_attach(void);
/* Closes this core's clients. */
void serve_detach(void);
void serve_close(void);

/* Serves the ready clients, and returns the number of requests that finished. */
unsigned serve_ready_clients(void);
bool serve_has_work(void);
/* Returns when this core last served a client that had been connected for 100 ms or more. */
uint64_t serve_last_established_client_ns(void);
