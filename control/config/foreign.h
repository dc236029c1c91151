/* The settings of Redis and Valkey that Mayfly does not have. Most tune machinery that is not here,
 * and are ignored. Where going without one would weaken security or durability, its value decides.
 */
#pragma once

#include "core/base/nearest.h"

struct foreign_setting {
    const char *name;
    /* If it is not always ignored: the words that its value may have, and why no other will do. */
    const char *harmless, *objection;
    const char *stands_for; /* if it is one of ours by another name */
};

/* In any case; NULL if unknown. */
const struct foreign_setting *foreign_find(struct bytes name);
bool foreign_is_harmless(const struct foreign_setting *setting, struct bytes word);
void foreign_offer_names(struct nearest *nearest);
