/* Fuzzing a Lua library through a driver in Lua. */
#pragma once

#include "core/base/bytes.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Runs the driver, which is always the same, with the input as `...`, for a bounded amount of work.
 * Aborts if it raises an error. */
void fuzz_lua(const char *driver, const uint8_t *data, size_t size);
