/* BITFIELD: integers of any width within a string. The arguments are read twice, first to check
 * them and to size the string, and then to run them. */
#include "core/base/number.h"
#include "core/types/bitmaps/bits.h"
#include "core/types/strings/string.h"

enum action { ACTION_OVERFLOW, ACTION_GET, ACTION_SET, ACTION_INCRBY };
enum overflow { OVERFLOW_WRAP, OVERFLOW_SAT, OVERFLOW_FAIL, OVERFLOW_COUNT };

struct step {
    enum action action;
    enum overflow overflow; /* carries over to the following steps */
    bool is_signed;
    unsigned width;
    uint64_t offset;
    int64_t operand;
};

static bool read_overflow(struct call *call, size_t argument, struct step *step)
{
    static const char *const names[OVERFLOW_COUNT] = {"wrap", "sat", "fail"};
    for (step->overflow = 0; step->overflow < OVERFLOW_COUNT; step->overflow++)
        if (call_option_is(call, argument, names[step->overflow]))
            return true;
    return call_error(call, "ERR Invalid OVERFLOW type specified");
}

static bool read_type(struct call *call, size_t argument, struct step *step)
{
    struct bytes text = call->argv[argument];
    int64_t width;
    step->is_signed = text.length > 0 && text.data[0] == 'i';
    if (text.length == 0 || (!step->is_signed && text.data[0] != 'u') ||
        !parse_integer((struct bytes){text.data + 1, text.length - 1}, &width) || width < 1 ||
        width > 63 + step->is_signed)
        return call_error(call, "ERR Invalid bitfield type. Use something like i16 u8. Note that "
                                "u64 is not supported but i64 is.");
    step->width = (unsigned)width;
    return true;
}

/* Parses one step and advances `at` past it. Returns false if it has replied with an error. */
static bool read_step(struct call *call, size_t *at, struct step *step)
{
    static const struct {
        const char *name;
        size_t length;
    } actions[] = {{"overflow", 2}, {"get", 3}, {"set", 4}, {"incrby", 4}};
    size_t start = *at;
    step->action = 0;
    while (step->action <= ACTION_INCRBY &&
           !call_option_is(call, start, actions[step->action].name))
        step->action++;
    if (step->action > ACTION_INCRBY || start + actions[step->action].length > call->argc)
        return call_syntax_error(call);
    *at += actions[step->action].length;
    if (step->action == ACTION_OVERFLOW)
        return read_overflow(call, start + 1, step);
    return read_type(call, start + 1, step) &&
           call_bit_offset(call, start + 2, step->width, &step->offset) &&
           (step->action == ACTION_GET || call_integer(call, start + 3, &step->operand));
}

/* Interprets the low bits as an integer of the step's width and signedness. */
static int64_t wrapped(const struct step *step, uint64_t bits)
{
    assert(step->width > 0 && step->width <= 64);
    unsigned unused = 64 - step->width;
    return step->is_signed ? (int64_t)(bits << unused) >> unused
                           : (int64_t)(bits << unused >> unused);
}

/* Computes the field's new value. Returns false if it overflows under OVERFLOW FAIL. */
static bool new_value(const struct step *step, int64_t old, int64_t *value)
{
    int64_t max = (int64_t)(((uint64_t)1 << (step->width - step->is_signed)) - 1);
    int64_t min = step->is_signed ? -max - 1 : 0;
    __int128 exact = step->action == ACTION_INCRBY ? (__int128)old + step->operand
                     : step->is_signed             ? (__int128)step->operand
                                                   : (__int128)(uint64_t)step->operand;
    *value = step->overflow == OVERFLOW_SAT ? (int64_t)MAX(min, MIN(exact, max))
                                            : wrapped(step, (uint64_t)exact);
    return step->overflow != OVERFLOW_FAIL || *value == exact;
}

/* The string must be writable if any step writes. Returns whether the string has changed. */
static bool run_steps(struct call *call, struct bytes string)
{
    struct step step = {0};
    bool has_changed = false;
    for (size_t at = 2; at < call->argc && read_step(call, &at, &step);) {
        if (step.action == ACTION_OVERFLOW)
            continue;
        int64_t old = wrapped(&step, bits_read(string, step.offset, step.width)), value = old;
        if (step.action != ACTION_GET && !new_value(&step, old, &value)) {
            reply_null(call->reply);
            continue;
        }
        if (value != old)
            bits_write((char *)string.data, step.offset, step.width, (uint64_t)value);
        has_changed |= value != old;
        reply_integer(call->reply, step.action == ACTION_INCRBY ? value : old);
    }
    return has_changed;
}

static void edit_string(struct call *call, struct key *key, size_t length, size_t step_count)
{
    struct string_edit edit;
    bool grows = length > string_read(call, key->item).length;
    size_t mark = reply_mark(call->reply);
    if (!string_edit_begin(call, key, 0, length, &edit))
        return;
    reply_array(call->reply, step_count);
    bool has_changed = run_steps(call, (struct bytes){edit.data, edit.length});
    if (!string_edit_commit(call, key, &edit)) {
        reply_rollback(call->reply, mark);
        call_out_of_memory(call);
    } else if (has_changed || grows) {
        call_changed(call, key, EVENT_STRING, "setbit");
    }
}

static void run_bitfield(struct call *call)
{
    struct key key;
    struct step step = {0};
    size_t step_count = 0, written_length = 0;
    for (size_t at = 2; at < call->argc; step_count += step.action != ACTION_OVERFLOW) {
        if (!read_step(call, &at, &step))
            return;
        if (step.action > ACTION_GET)
            written_length = MAX(written_length, (step.offset + step.width + 7) / 8);
    }
    if (written_length > 0 && call->command->flags & CMD_READONLY) {
        call_error(call, "ERR BITFIELD_RO only supports the GET subcommand");
    } else if (written_length > 0) {
        if (call_find_typed(call, &key, 1, FOR_WRITING, TYPE_STRING))
            edit_string(call, &key, written_length, step_count);
    } else if (call_find_typed(call, &key, 1, FOR_READING, TYPE_STRING)) {
        reply_array(call->reply, step_count);
        run_steps(call, string_read(call, key.item));
    }
}

/* Reports the key as read-only if every step is a GET. */
static void visit_key(size_t argc, const struct bytes *argv, key_visitor *visit, void *context)
{
    size_t at = 2;
    while (at < argc && (bytes_is(argv[at], "get") || bytes_is(argv[at], "overflow")))
        at += bytes_is(argv[at], "get") ? 3 : 2;
    visit(1, at == argc ? KEY_ACCESS : KEY_ACCESS | KEY_UPDATE, context);
}

// clang-format off
static const struct command commands[] = {
    {.name = "bitfield", .run = run_bitfield, .arity = -2, .flags = CMD_WRITE | CMD_DENY_OOM,
     .categories = ACL_BITMAP, .keys = {KEY(1, KEY_VARIES)},
     .syntax = "key [GET type offset | SET type offset value | INCRBY type offset amount | "
               "OVERFLOW WRAP | SAT | FAIL ...]",
     .summary = "Reads and changes integers of any width within a string.", .more_keys = visit_key},
    {.name = "bitfield_ro", .run = run_bitfield, .arity = -2,
     .flags = CMD_READONLY | CMD_FAST | CMD_LOCK_FREE, .categories = ACL_BITMAP,
     .keys = {KEY(1, KEY_ACCESS)},
     .syntax = "key [GET type offset ...]",
     .summary = "Reads integers of any width within a string."},
};
// clang-format on
REGISTER_COMMANDS(commands)
