#include "core/services/keys/deadline.h"

#include "core/services/stampede/lifetime.h"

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
    int64_t amount, unit_ms = deadline_unit_ms(form);
    if (!call_integer(call, argument, &amount))
        return false;
    if ((must_be_positive && amount <= 0) || __builtin_mul_overflow(amount, unit_ms, &amount) ||
        __builtin_add_overflow(amount, form <= DEADLINE_PX ? call->now_ms : 0, deadline_ms))
        return call_error(call, "ERR invalid expire time in '%s' command", call->command->name);
    return true;
}

void call_announce_deadline(struct call *call, struct key *key)
{
    call_changed(call, key, EVENT_GENERIC, "expire");
    call->is_logged = true;
    lifetime_log(key);
}

bool call_set_deadline(struct call *call, struct key *key, struct item_times times)
{
    if (call_is_past(call, times.deadline_ms)) {
        call_delete(call, key);
        CALL_LOG(call, BYTES("DEL"), key->name);
        return true;
    }
    struct item_times old = item_times(key->item);
    times.stale_ms = old.stale_ms;
    times.recompute_ms = times.recompute_ms ? times.recompute_ms : old.recompute_ms;
    if (!key_set_times(key, &times))
        return call_out_of_memory(call);
    call_announce_deadline(call, key);
    return true;
}

bool call_persist(struct call *call, struct key *key)
{
    int64_t cap_ms = lifetime_cap(call, key->name);
    if (!item_deadline_ms(key->item) || !key_set_deadline(key, cap_ms))
        return false;
    if (cap_ms) {
        call_announce_deadline(call, key);
    } else {
        call_changed(call, key, EVENT_GENERIC, "persist");
        CALL_LOG(call, BYTES("PERSIST"), key->name);
    }
    return true;
}
