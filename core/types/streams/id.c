#include "core/types/streams/id.h"

#include <errno.h>
#include <stdlib.h>

enum { PARSED_BYTES_MAX = 127, SAFE_DIGITS = 19, LOW_DIGITS = 4, LOW_RANGE = 10000 };

/* Redis accepts whatever strtoull does, apart from a negative number in canonical form. */
OUT_OF_LINE static bool parse_unusual(struct bytes text, uint64_t *value)
{
    char string[PARSED_BYTES_MAX + 1], *end;
    int64_t canonical;
    if (text.length == 0 || (parse_integer(text, &canonical) && canonical < 0))
        return false;
    *(char *)mempcpy(string, text.data, text.length) = '\0';
    errno = 0;
    *value = strtoull(string, &end, 10);
    return errno == 0 && *end == '\0';
}

/* Parses the number at `at`, which ends at `end` or at `separator`. Returns its end, or NULL. */
static inline const char *parse_part(const char *at, const char *end, char separator,
                                     uint64_t *value)
{
    const char *start = at;
    uint64_t sum = 0;
    for (; at < end && (uint8_t)(*at - '0') < 10; at++)
        sum = sum * 10 + (uint8_t)(*at - '0');
    *value = sum;
    if (likely(at > start && at - start <= SAFE_DIGITS && (at == end || *at == separator)))
        return at;
    while (at < end && *at != separator)
        at++;
    return parse_unusual((struct bytes){start, (size_t)(at - start)}, value) ? at : NULL;
}

bool id_parse(struct bytes text, uint64_t missing_sequence, struct entry_id *id)
{
    const char *end = text.data + text.length;
    if (text.length > PARSED_BYTES_MAX)
        return false;
    const char *at = parse_part(text.data, end, '-', &id->ms);
    id->sequence = missing_sequence;
    return at && (at == end || parse_part(at + 1, end, '\0', &id->sequence) == end);
}

static inline char *format_unsigned(char *out, uint64_t value)
{
    if (value >= 10)
        out += format_integer(out, (int64_t)(value / 10)).length;
    *out = (char)('0' + value % 10);
    return out + 1;
}

/* Neighbouring IDs share all but the last digits of their times, so those digits are cached. */
static inline char *format_time(char *out, uint64_t ms)
{
    static _Thread_local struct {
        uint64_t value;
        size_t length;
        char text[INTEGER_TEXT_MAX];
    } high;
    if (ms < LOW_RANGE)
        return format_unsigned(out, ms);
    if (ms / LOW_RANGE != high.value) {
        high.value = ms / LOW_RANGE;
        high.length = format_integer(high.text, (int64_t)high.value).length;
    }
    memcpy(out, high.text, sizeof high.text);
    out += high.length;
    unsigned low = (unsigned)(ms % LOW_RANGE);
    for (int i = LOW_DIGITS - 1; i >= 0; i--, low /= 10)
        out[i] = (char)('0' + low % 10);
    return out + LOW_DIGITS;
}

struct bytes id_format(char out[static ID_TEXT_MAX], struct entry_id id)
{
    char *at = format_time(out, id.ms);
    *at = '-';
    return (struct bytes){out, (size_t)(format_unsigned(at + 1, id.sequence) - out)};
}
