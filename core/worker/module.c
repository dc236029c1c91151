#include "core/worker/module.h"

enum { MODULES_MAX = 64 };

static const struct module *modules[MODULES_MAX];
static size_t module_count, started_count;

void module_register(const struct module *module)
{
    assert(module_count < MODULES_MAX);
    modules[module_count++] = module;
}

bool modules_start(struct buffer *error)
{
    for (started_count = 0; started_count < module_count; started_count++)
        if (modules[started_count]->start && !modules[started_count]->start(error))
            return false;
    return true;
}

void modules_attach(void)
{
    for (size_t i = 0; i < module_count; i++)
        if (modules[i]->attach)
            modules[i]->attach();
}

void modules_detach(void)
{
    for (size_t i = module_count; i-- > 0;)
        if (modules[i]->detach)
            modules[i]->detach();
}

void modules_stop(void)
{
    while (started_count > 0)
        if (modules[--started_count]->stop)
            modules[started_count]->stop();
}
