#include "core/keys/deadline.h"

#include "core/base/number.h"

enum deadline_form deadline_form_of(struct bytes word)
{
    return bytes_is(word, "ex")     ? DEADLINE_EX
           : bytes_is(word, "px")   ? DEADLINE_PX
           : bytes_is(word, "exat") ? DEADLINE_EXAT
           : bytes_is(word, "pxat") ? DEADLINE_PXAT
                                    : DEADLINE_NONE;
}

bool call_deadline(struct call *call, size_t argument, enum deadline_form form,
                   bool must_be_positive, int64_t *deadline_ms)
{
    int64_t amount, unit_ms = form == DEADLINE_EX || form == DEADLINE_EXAT ? 1000 : 1;
    if (!call_integer(call, argument, &amount))
        return false;
    if ((must_be_positive && amount <= 0) || __builtin_mul_overflow(amount, unit_ms, &amount) ||
        __builtin_add_overflow(amount, form <= DEADLINE_PX ? call->now_ms : 0, deadline_ms))
        return call_error(call, "ERR invalid expire time in '%s' command", call->command->name);
    return true;
}

bool call_set_deadline(struct call *call, struct key *key, int64_t deadline_ms)
{
    if (call_is_past(call, deadline_ms)) {
        call_delete(call, key);
        CALL_LOG(call, BYTES("DEL"), key->name);
        return true;
    }
    if (!key_set_deadline(key, deadline_ms))
        return call_out_of_memory(call);
    call_changed(call, key, EVENT_GENERIC, "expire");
    if (change_is_logged()) {
        char number[INTEGER_TEXT_MAX];
        CALL_LOG(call, BYTES("PEXPIREAT"), key->name, format_integer(number, deadline_ms));
    }
    return true;
}

bool call_persist(struct call *call, struct key *key)
{
    if (!item_deadline_ms(key->item) || !key_set_deadline(key, 0))
        return false;
    call_changed(call, key, EVENT_GENERIC, "persist");
    CALL_LOG(call, BYTES("PERSIST"), key->name);
    return true;
}
