/* BITOP: bitwise operations between whole strings. Shorter strings are treated as padded with
 * zeros. */
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/store/keyspace/value_type.h"
#include "core/types/strings/string.h"

enum logic { LOGIC_AND, LOGIC_OR, LOGIC_XOR, LOGIC_NOT, LOGIC_COUNT };
enum { FIRST_SOURCE = 3, STRIPE_BYTES = 16 * 1024 };

typedef uint8_t lanes __attribute__((vector_size(32), aligned(1), may_alias));

/* This macro works on both vectors and single bytes. */
#define COMBINED(logic, a, b)                                                                      \
    ((logic) == LOGIC_AND   ? (a) & (b)                                                            \
     : (logic) == LOGIC_OR  ? (a) | (b)                                                            \
     : (logic) == LOGIC_XOR ? (a) ^ (b)                                                            \
                            : (a) ^ 0xff)

/* This is inlined once for each operator, so that the loops contain no test of `logic`. `result`
 * may equal `first`. */
__attribute__((always_inline)) static inline void combine_as(enum logic logic, char *result,
                                                             const char *first, struct bytes second)
{
    size_t at = 0;
#pragma GCC unroll 4
    for (; at + sizeof(lanes) <= second.length; at += sizeof(lanes))
        *(lanes *)(result + at) =
            COMBINED(logic, *(lanes *)(first + at), *(lanes *)(second.data + at));
    for (; at < second.length; at++)
        result[at] = (char)COMBINED(logic, first[at], second.data[at]);
}

FOR_EACH_CPU static void combine(enum logic logic, char *result, const char *first,
                                 struct bytes second)
{
    if (logic == LOGIC_AND)
        combine_as(LOGIC_AND, result, first, second);
    else if (logic == LOGIC_OR)
        combine_as(LOGIC_OR, result, first, second);
    else if (logic == LOGIC_XOR)
        combine_as(LOGIC_XOR, result, first, second);
    else
        combine_as(LOGIC_NOT, result, first, second);
}

static int longest_first(const void *first, const void *second)
{
    const struct bytes *a = first, *b = second;
    if (a->length != b->length)
        return a->length > b->length ? -1 : 1;
    return ((uintptr_t)a->data > (uintptr_t)b->data) - ((uintptr_t)a->data < (uintptr_t)b->data);
}

/* Sorts the sources, and drops repeats of a string in pairs, which does not change the result.
 * Naming a large string a million times therefore costs no more than naming it twice. */
static size_t put_in_order(struct bytes *sources, size_t count)
{
    size_t kept = 0;
    qsort(sources, count, sizeof *sources, longest_first);
    for (size_t i = 0; i < count; i++) {
        if (kept >= 2 && longest_first(&sources[kept - 2], &sources[i]) == 0)
            kept--;
        else
            sources[kept++] = sources[i];
    }
    return kept;
}

/* Works on one stripe at a time, so that the result stays in the CPU cache from one source to the
 * next. */
static void compute(enum logic logic, char *result, const struct bytes *sources, size_t count)
{
    size_t length = sources[logic == LOGIC_AND ? count - 1 : 0].length;
    memset(result + length, 0, sources[0].length - length);
    for (size_t start = 0; start < length; start += STRIPE_BYTES) {
        size_t end = MIN(start + STRIPE_BYTES, length);
        const char *so_far = sources[0].data + start;
        size_t reached = start;
        for (size_t i = logic != LOGIC_NOT; i < count && sources[i].length > start; i++) {
            size_t stop = MIN(end, sources[i].length);
            combine(logic, result + start, so_far,
                    (struct bytes){sources[i].data + start, stop - start});
            so_far = result + start;
            reached = MAX(reached, stop);
        }
        memcpy(result + reached, sources[0].data + reached, end - reached);
    }
}

static bool store(struct call *call, enum logic logic, const struct bytes *sources, size_t count)
{
    struct key key;
    size_t length = sources[0].length;
    call_find(call, &key, 2, FOR_WRITING);
    size_t replaced = key.item ? item_object_memory(key.item) : 0;
    if (length > replaced + MIB && !call_reserve_memory(call, length - replaced, length))
        return false;
    if (key.item && length == 0)
        call_delete(call, &key);
    if (length == 0)
        return true;
    struct item *item =
        item_new_string(key.name, (struct bytes){NULL, length}, &(struct item_times){0});
    if (item)
        compute(logic, (char *)item_string(item).data, sources, count);
    if (!key_put_new(&key, item))
        return call_out_of_memory(call);
    call_changed(call, &key, EVENT_STRING, "set");
    return true;
}

static bool find_sources(struct call *call, struct bytes *sources)
{
    for (size_t i = FIRST_SOURCE; i < call->argc; i++) {
        struct key key;
        if (!call_find_typed(call, &key, i, FOR_READING, TYPE_STRING))
            return false;
        sources[i - FIRST_SOURCE] = string_read(call, key.item);
    }
    return true;
}

static void run_bitop(struct call *call)
{
    static const char *const names[LOGIC_COUNT] = {"and", "or", "xor", "not"};
    enum logic logic = 0;
    size_t count = call->argc - FIRST_SOURCE;
    while (logic < LOGIC_COUNT && !call_option_is(call, 1, names[logic]))
        logic++;
    if ((logic == LOGIC_COUNT && !call_syntax_error(call)) ||
        (logic == LOGIC_NOT && count != 1 &&
         !call_error(call, "ERR BITOP NOT must be called with a single source key.")))
        return;
    struct bytes *sources = memory_alloc(MEMORY_BUFFERS, count * sizeof *sources);
    if (!sources)
        call_out_of_memory(call);
    else if (find_sources(call, sources) &&
             store(call, logic, sources, put_in_order(sources, count)))
        reply_integer(call->reply, (int64_t)sources[0].length);
    memory_free(MEMORY_BUFFERS, sources);
}

// clang-format off
static const struct command commands[] = {
    {.name = "bitop", .run = run_bitop, .arity = -4, .flags = CMD_WRITE | CMD_DENY_OOM,
     .categories = ACL_BITMAP,
     .keys = {KEY(2, KEY_UPDATE | KEY_WHOLE), KEYS(FIRST_SOURCE, -1, 1, KEY_ACCESS)},
     .syntax = "AND | OR | XOR | NOT destination key [key ...]",
     .summary = "Stores the result of a bitwise operation on strings."},
};
// clang-format on
REGISTER_COMMANDS(commands)
