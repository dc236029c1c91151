/* Any bytes unpack or are refused, and what has been unpacked survives a round trip. */
#include "tests/fuzz/support/lua.h"

static const char driver[] =
    "local function same(a, b, depth)\n"
    "  if type(a) ~= 'table' then return a == b or a ~= a end\n"
    "  for key, value in pairs(depth < 15 and a or {}) do\n"
    "    if type(key) ~= 'table' and not same(value, b[key], depth + 1) then return false end\n"
    "  end\n"
    "  return true\n"
    "end\n"
    "local input = ...\n"
    "pcall(cmsgpack.unpack, input)\n"
    "pcall(cmsgpack.unpack_limit, input, #input % 5, #input % 7)\n"
    "local ok, offset, value = pcall(cmsgpack.unpack_one, input)\n"
    "if ok then\n"
    "  assert(offset == -1 or offset > 0 and offset < #input)\n"
    "  local packed, again = pcall(cmsgpack.unpack, cmsgpack.pack(value))\n"
    "  assert(packed and same(value, again, 0) or again == 'table index is nil')\n"
    "end\n";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_lua(driver, data, size);
    return 0;
}
