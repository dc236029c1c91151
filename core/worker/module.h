/* A module's part in the server's start and end. Every callback is optional. */
#pragma once

#include "core/base/buffer.h"

struct module {
    /* On the main thread, once the settings and the keyspace stand and before any core runs. */
    bool (*start)(struct buffer *error);
    /* On each core's thread, before its first turn and after its last. When `detach` runs, every
     * client of that core is closed. */
    void (*attach)(void);
    void (*detach)(void);
    /* On the main thread, after every core has detached, or after any module failed to start. */
    void (*stop)(void);
};

void module_register(const struct module *module);

#define MODULE(variable, ...)                                                                      \
    static const struct module variable = {__VA_ARGS__};                                           \
    AT_LOAD(register_##variable)                                                                   \
    {                                                                                              \
        module_register(&(variable));                                                              \
    }

MUST_CHECK bool modules_start(struct buffer *error);
void modules_attach(void);
void modules_detach(void);
void modules_stop(void);
