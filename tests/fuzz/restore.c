/* Any bytes as the content of a RESTORE payload; the first is its version. What is restored must
 * dump to a payload that restores too. */
#include "core/base/resp_encode.h"
#include "core/durability/rdb/payload.h"
#include "core/store/expiry/expiry.h"
#include "core/store/keyspace/key.h"
#include "tests/unit/core/rig.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct peer peer;

static bool restores(struct bytes payload)
{
    struct buffer request = {0};
    struct bytes words[] = {BYTES("RESTORE"), BYTES("key"), BYTES("0"), payload};
    ask("FLUSHALL");
    encode_command(&request, ARRAY_COUNT(words), words);
    peer.received.length = 0;
    peer_send(&peer, buffer_bytes(&request));
    buffer_free(&request);
    bool is_restored = peer.received.data[0] == '+';
    assert_int_equal(integer_in(ask("DBSIZE")), is_restored);
    return is_restored;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!peer.stream.ops) {
        rig_start(NULL);
        expiry_hold(HOLD_FOR_DEBUG, true);
        peer_connect(&peer);
    }
    if (size == 0)
        return 0;
    struct buffer payload = {0};
    buffer_append(&payload, (struct bytes){(const char *)data + 1, size - 1});
    payload_seal(&payload, data[0]);
    if (restores(buffer_bytes(&payload))) {
        struct key key;
        key_find(&key, 0, BYTES("key"));
        payload.length = 0;
        payload_of_item(&payload, key.item);
        assert_true(restores(buffer_bytes(&payload)));
    }
    buffer_free(&payload);
    ask("FLUSHALL"); /* LeakSanitizer cannot see what items point at */
    rig_settle();
    return 0;
}
