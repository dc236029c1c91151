/* Reads a config file and the files that it includes. */
#pragma once

#include "control/config/loader.h"

MUST_CHECK bool include_file(struct loader *loader, const char *path);

/* The callback for loader->include. A pattern with *, ? or [ includes its matches in name order,
 * and may match nothing. A relative path is looked up both in the working directory, as in Redis,
 * and beside the including file. It is an error if the two give different files. */
MUST_CHECK bool include_pattern(struct loader *loader, const char *pattern);
/* Reads standard input as a config file. */
MUST_CHECK bool include_input(struct loader *loader);
