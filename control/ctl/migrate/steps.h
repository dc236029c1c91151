/* The order of a migration's steps. Both servers must be connected. */
#pragma once

#include "control/ctl/migrate/migration.h"

/* Returns false if the check could not finish. Its verdict is in the findings. */
MUST_CHECK bool migration_check(struct migration *migration);
MUST_CHECK bool migration_run(struct migration *migration);
