/* The settings of Redis and Valkey that Mayfly lacks. Most tune features that do not exist here.
 * Their values are stored, so that CONFIG GET, SET and REWRITE work, but have no effect. If
 * ignoring one could weaken security or durability, only its harmless values are accepted. */
#pragma once

#include "core/base/nearest.h"
#include "core/runtime/settings/setting.h"

struct foreign_setting {
    struct setting setting; /* without an initial value, only files and arguments accept it */
    /* If only some values may be ignored: those values, and the error message for the others. */
    const char *harmless, *objection;
    int64_t number;
    char *text;
};

/* Registers each foreign setting that no module has registered. Call it before settings_reset. */
void foreign_register(void);

/* Looks up a name or alias, ignoring case. Returns NULL if it is unknown. */
const struct foreign_setting *foreign_find(struct bytes name);
bool foreign_is_harmless(const struct foreign_setting *setting, struct bytes value);
void foreign_offer_names(struct nearest *nearest);
