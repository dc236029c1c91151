/* The settings of Redis and Valkey that Mayfly lacks. Most tune features that do not exist here,
 * and are ignored. If ignoring one could weaken security or durability, only its harmless values
 * are accepted. */
#pragma once

#include "core/base/nearest.h"

struct foreign_setting {
    const char *name;
    /* If only some values may be ignored: those values, and the error message for the others. */
    const char *harmless, *objection;
    const char *stands_for; /* the Mayfly setting that this name is an alias of */
};

/* Looks up a name, ignoring case. Returns NULL if it is unknown. */
const struct foreign_setting *foreign_find(struct bytes name);
bool foreign_is_harmless(const struct foreign_setting *setting, struct bytes word);
void foreign_offer_names(struct nearest *nearest);
