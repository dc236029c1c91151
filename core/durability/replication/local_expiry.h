/* Removes the expired keys that a writable replica's own clients have written. The primary sends no
 * DEL for those, and active expiry is off on a replica. */
#pragma once

#include "core/base/base.h"

/* Sets whether the server is a writable replica. Any thread may call this. */
void local_expiry_switch(bool on);
