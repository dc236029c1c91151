/* A config file, and the files that it includes. */
#pragma once

#include "control/config/loader.h"

MUST_CHECK bool include_file(struct loader *loader, const char *path);

/* For loader->include. A pattern with * ? or [ gives its files in order of name, and may give none.
 * A relative one is sought in the working directory, as Redis does, and beside the file that has
 * the line; it is an error if those give different files. */
MUST_CHECK bool include_pattern(struct loader *loader, const char *pattern);
