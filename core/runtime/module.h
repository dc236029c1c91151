/* A module's part in starting and stopping the server. Define it beside its code,
 *
 *     MODULE(command_log, .stop = clear_all)
 *
 * and give its name a place in the start order, in core/server/modules.c. The server refuses to
 * start while a module has no place there. */
#pragma once

#include "core/base/buffer.h"

/* Every callback is optional. */
struct module {
    const char *name;
    /* Runs on the main thread, once the settings are read and the keyspace is open, and before any
     * core runs. */
    bool (*start)(struct buffer *error);
    /* These run on each core's thread, before its first loop iteration and after its last. When
     * `detach` runs, every client of that core is closed. */
    void (*attach)(void);
    void (*detach)(void);
    /* Runs on the main thread, after every core has detached or a later module failed to start. */
    void (*stop)(void);
    const struct module *next; /* in the list of all that the program links */
};

/* In the linker's order, on which nothing may depend. */
extern const struct module *linked_modules;

#define MODULE(module_name, ...)                                                                   \
    AT_LOAD(register_##module_name##_module)                                                       \
    {                                                                                              \
        static struct module module = {.name = #module_name, __VA_ARGS__};                         \
        module.next = linked_modules;                                                              \
        linked_modules = &module;                                                                  \
    }
