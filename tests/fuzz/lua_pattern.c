/* A pattern, a line break and a subject: the matcher stays within both, and can be stopped. */
#include "tests/fuzz/support/lua.h"

static const char driver[] =
    "local pattern, subject = string.match(..., '^([^\\n]*)\\n?(.*)$')\n"
    "local ok, first, last = pcall(string.find, subject, pattern)\n"
    "assert(not ok or not first or first >= 1 and last >= first - 1 and last <= #subject)\n"
    "local replaced, copy = pcall(string.gsub, subject, pattern, '%0')\n"
    "assert(not replaced or copy == subject)\n"
    "pcall(string.gsub, subject, pattern, subject)\n"
    "pcall(function() for _ in string.gmatch(subject, pattern) do end end)\n";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_lua(driver, data, size);
    return 0;
}
