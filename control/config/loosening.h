/* The values of settings that loosen access control. A reload applies them with care, and CONFIG
 * REWRITE does not copy them from the command line into the file. */
#pragma once

#include "core/runtime/settings/setting.h"

bool loosens_access(const struct setting *setting, struct bytes value);
