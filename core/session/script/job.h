/* The former names of the script run functions, which core/durability/rdb/dump.c still uses. */
#pragma once

#include "core/session/script/script_run.h"

#define job_run script_run_execute
#define job_want_locks script_run_want_locks
#define job_keep_arguments script_run_keep_arguments
