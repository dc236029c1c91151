/* Any bytes as a snapshot. An end without a checksum is added, so that their keys get decoded.
 * Whatever loads must save, and load again with as many keys. */
#include "core/base/log.h"
#include "core/store/expiry/expiry.h"
#include "tests/unit/core/snapshots.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static bool is_started;
    if (!is_started) {
        is_started = rig_start(NULL) == 0;
        log_threshold = LOG_LEVEL_NOTHING;
        expiry_hold(HOLD_FOR_DEBUG, true);
    }
    struct buffer input = {0}, output = {0};
    buffer_append(&input, (struct bytes){(const char *)data, size});
    buffer_append(&input, BYTES("\xff\0\0\0\0\0\0\0\0"));
    const char *failure = load_from_bytes(buffer_bytes(&input), 1 + size % 50);
    if (failure) {
        assert_non_null(strstr(failure, "at offset"));
    } else {
        int64_t keys = rig_metric("rdb_last_load_keys_loaded");
        assert_true(snapshot_to_buffer(&output, NULL));
        assert_null(load_from_bytes(buffer_bytes(&output), MIB));
        assert_int_equal(rig_metric("rdb_last_load_keys_loaded"), keys);
    }
    buffer_free(&input);
    buffer_free(&output);
    ask("FLUSHALL"); /* LeakSanitizer cannot see what items point at */
    rig_settle();
    return 0;
}
