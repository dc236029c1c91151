/* A format, a line break and data: what unpacks packs again, to the size that is promised. */
#include "tests/fuzz/support/lua.h"

static const char driver[] =
    "local format, data = string.match(..., '^([^\\n]*)\\n?(.*)$')\n"
    "pcall(struct.pack, format, data, -1e300, 0/0, 2^63, data)\n"
    "pcall(struct.unpack, format, data, #data - 9)\n"
    "local values = {pcall(struct.unpack, format, data)}\n"
    "local is_fixed, size = pcall(struct.size, format)\n"
    "if values[1] then\n"
    "  assert(values[#values] <= #data + 1)\n"
    "  if is_fixed then\n"
    "    assert(values[#values] == size + 1)\n"
    "    assert(#values > 999 or #struct.pack(format, unpack(values, 2)) == size)\n"
    "  end\n"
    "end\n";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_lua(driver, data, size);
    return 0;
}
