#include "core/runtime/module.h"

const struct module *linked_modules;
