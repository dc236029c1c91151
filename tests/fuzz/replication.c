/* Any bytes from a primary: in the handshake, as the snapshot, or as the stream of commands. The
 * first three choose that stage, the size of the pieces, and an allocation to fail. Afterwards the
 * replica must come right with a primary that behaves. */
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/engine/command/gate.h"
#include "tests/unit/core/primary.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A primary is trusted with files, other hosts and endless scripts. A fuzzer is not. */
static bool admit(struct call *call)
{
    const struct command *command = call->command;
    bool is_risky = command->flags & CMD_ADMIN || command->categories & ACL_SCRIPTING ||
                    strcmp(command->name, "migrate") == 0;
    return !(call->flags & CALL_REPLAYS) || !is_risky || strcmp(command->name, "replconf") == 0 ||
           call_refuse(call, "ERR not in this test");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct gate_operations guard = {.admit = admit};
    if (size < 3)
        return 0;
    rig_start(NULL);
    log_threshold = LOG_LEVEL_NOTHING;
    rig_set("proto-max-bulk-len", "1mb");
    gate_register(GATE_BUSY_SCRIPT, &guard);
    gate_switch_for_all(GATE_BUSY_SCRIPT, true);
    ask("SET old 1");
    primary_begin();
    primary_reach(data[0] % (PRIMARY_STREAMS + 1));
    memory_fail_at(data[2]);
    primary_send((struct bytes){(const char *)data + 3, size - 3}, data[1] ? data[1] : size);
    primary_disconnect();
    memory_fail_at(0);
    primary_check_recovery();
    return rig_stop(NULL);
}
