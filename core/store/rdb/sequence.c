#include "core/store/rdb/sequence.h"

#include "core/store/pack/pack.h"

enum {
    END_MARK = 255,
    LONG_LENGTH_MARK = 254, /* four bytes follow */
    ZIPLIST_TAIL_AND_COUNT_BYTES = 6,

    ZIPLIST_INTEGER_16_BITS = 0xc0,
    ZIPLIST_INTEGER_32_BITS = 0xd0,
    ZIPLIST_INTEGER_64_BITS = 0xe0,
    ZIPLIST_INTEGER_24_BITS = 0xf0,
    ZIPLIST_ZERO = 0xf1, /* and so on, up to 12 */
    ZIPLIST_INTEGER_8_BITS = 0xfe,
};

static const char damaged[] = "a packed collection is damaged";

static bool open_packed(struct sequence *sequence, struct bytes whole)
{
    struct rdb_input *inner = &sequence->inner;
    switch (sequence->form) {
    case SEQUENCE_PACK:
        if (!pack_is_valid(whole))
            return false;
        sequence->position = PACK_FIRST;
        return (sequence->pack = pack_from_bytes(whole)) ||
               rdb_fail(sequence->outer, rdb_has_no_memory);
    case SEQUENCE_ZIPLIST:
        return rdb_take_fixed(inner, 4) == whole.length &&
               rdb_take(inner, ZIPLIST_TAIL_AND_COUNT_BYTES).length;
    case SEQUENCE_ZIPMAP:
        return rdb_take(inner, 1).length;
    default:
        sequence->integer_bytes = rdb_take_fixed(inner, 4);
        sequence->left = rdb_take_fixed(inner, 4);
        return (sequence->integer_bytes == 2 || sequence->integer_bytes == 4 ||
                sequence->integer_bytes == 8) &&
               sequence->left * sequence->integer_bytes + 8 == whole.length;
    }
}

void sequence_open(struct sequence *sequence, enum sequence_form form, struct rdb_input *input)
{
    *sequence = (struct sequence){.form = form, .outer = input};
    if (form == SEQUENCE_PLAIN) {
        sequence->left = rdb_take_length(input);
        return;
    }
    struct bytes whole = rdb_take_string(input, &sequence->whole);
    sequence->inner = rdb_input_of(whole);
    if (!input->fault && !open_packed(sequence, whole))
        rdb_fail(input, damaged);
}

bool sequence_has_more(struct sequence *sequence)
{
    const struct rdb_input *inner = &sequence->inner;
    if (sequence->outer->fault)
        return false;
    if (sequence->form == SEQUENCE_PLAIN || sequence->form == SEQUENCE_INTEGERS)
        return sequence->left && sequence->left--;
    if (sequence->form == SEQUENCE_PACK)
        return sequence->position < pack_end(sequence->pack);
    return inner->end - inner->at != 1 || *inner->at != END_MARK;
}

static uint64_t take_zip_length(struct rdb_input *input)
{
    unsigned first = rdb_take_byte(input);
    if (first == END_MARK)
        return rdb_fail(input, damaged);
    return first == LONG_LENGTH_MARK ? rdb_take_fixed(input, 4) : first;
}

static size_t ziplist_integer_bytes(unsigned encoding)
{
    switch (encoding) {
    case ZIPLIST_INTEGER_8_BITS:
        return 1;
    case ZIPLIST_INTEGER_16_BITS:
        return 2;
    case ZIPLIST_INTEGER_24_BITS:
        return 3;
    case ZIPLIST_INTEGER_32_BITS:
        return 4;
    case ZIPLIST_INTEGER_64_BITS:
        return 8;
    default:
        return 0;
    }
}

/* A ziplist entry is the previous entry's length, followed by an integer or by a string with an RDB
 * length. */
static struct bytes take_from_ziplist(struct rdb_input *input, char *digits)
{
    take_zip_length(input);
    if (input->at < input->end && *input->at <= RDB_LENGTH_32_BITS)
        return rdb_take(input, rdb_take_length(input));
    unsigned encoding = rdb_take_byte(input);
    size_t size = ziplist_integer_bytes(encoding);
    if (!size && (encoding < ZIPLIST_ZERO || encoding == END_MARK))
        rdb_fail(input, damaged);
    return format_integer(digits, size ? rdb_take_signed(input, size) : encoding - ZIPLIST_ZERO);
}

/* A zipmap value is followed by unused bytes, whose count precedes the value. */
static struct bytes take_from_zipmap(struct rdb_input *input, bool is_value)
{
    uint64_t length = take_zip_length(input), spare = is_value ? rdb_take_byte(input) : 0;
    struct bytes text = rdb_take(input, length);
    rdb_take(input, spare);
    return text;
}

struct bytes sequence_take(struct sequence *sequence, struct rdb_scratch *scratch)
{
    struct rdb_input *inner = &sequence->inner;
    struct bytes text = BYTES("");
    if (sequence->form == SEQUENCE_PLAIN)
        return rdb_take_string(sequence->outer, scratch);
    if (sequence->form == SEQUENCE_ZIPLIST)
        text = take_from_ziplist(inner, scratch->digits);
    else if (sequence->form == SEQUENCE_ZIPMAP)
        text = take_from_zipmap(inner, sequence->position++ % 2);
    else if (sequence->form == SEQUENCE_INTEGERS)
        text = format_integer(scratch->digits, rdb_take_signed(inner, sequence->integer_bytes));
    else if (sequence_has_more(sequence))
        sequence->position =
            pack_read_text(sequence->pack, sequence->position, scratch->digits, &text);
    else
        rdb_fail(inner, damaged);
    if (inner->fault)
        rdb_fail(sequence->outer, damaged);
    return text;
}

void sequence_close(struct sequence *sequence)
{
    if (sequence->pack)
        pack_free(sequence->pack);
    buffer_free(&sequence->whole.expanded);
}
