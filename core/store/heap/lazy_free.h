/* Big things are freed in slices, by the core that let go of them. */
#pragma once

#include "core/base/base.h"

/* Frees about `budget` parts of the object, and returns true once all of it is gone. */
typedef bool lazy_free_step(void *object, size_t budget);

/* Nothing else may reach the object any more. A small one is freed at once. */
void lazy_free(lazy_free_step *step, void *object);

/* Does a few microseconds of this core's freeing. False if it has none to do. */
bool lazy_free_some(void);
/* From any thread: how many objects wait, on all cores. */
int64_t lazy_free_count(void);
