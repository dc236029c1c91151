#include "core/types/streams/node.h"

#include "core/base/memory.h"
#include "core/store/pack/pack.h"

enum {
    FLAG_BITS = 2,
    ENTRY_OVERHEAD_MAX = 40,
    SPARE_BYTES_MAX = 1 << 20,
    PACK_SMALL_INTEGER_BYTES = 2,
};

/* ---- Varints: seven bits a byte, the lowest first */

static inline size_t varint_size(uint64_t value)
{
    return value < 128 ? 1 : (size_t)(70 - __builtin_clzll(value)) / 7;
}

/* A `direction` of -1 writes or reads towards lower addresses. */
static inline uint8_t *put_varint(uint8_t *at, uint64_t value, int direction)
{
    for (; value >= 128; value >>= 7, at += direction)
        *at = (uint8_t)(value | 128);
    *at = (uint8_t)value;
    return at + direction;
}

static inline uint64_t take_varint(const uint8_t **at, int direction)
{
    uint64_t byte = **at, value = byte & 127;
    *at += direction;
    for (unsigned shift = 7; byte >= 128; shift += 7, *at += direction)
        value |= ((byte = **at) & 127) << shift;
    return value;
}

/* Zigzag encoding keeps a small negative difference short. */
static inline uint64_t zigzag(uint64_t difference)
{
    return difference << 1 ^ (0 - (difference >> 63));
}

static inline uint64_t unzigzag(uint64_t value)
{
    return value >> 1 ^ (0 - (value & 1));
}

/* ---- Strings */

/* Returns how many bytes hold the text as an integer, or 0 if it is stored as text. */
static inline size_t integer_width(struct bytes text, int64_t *value)
{
    if (text.length < 2 || text.data[0] > '9' || !parse_integer(text, value))
        return 0;
    return (size_t)(71 - __builtin_clrsbll(*value)) / 8;
}

static inline size_t length_width(size_t length)
{
    return length < STRING_INTEGER ? 0 : length <= UINT16_MAX ? 2 : 4;
}

/* Returns the stored size of the strings, and adds their size in a listpack to `*pack_size`. */
static inline size_t measure_strings(struct strings strings, size_t *pack_size)
{
    size_t size = strings.count;
    for (size_t i = 0; i < strings.count; i++) {
        struct bytes text = strings.first[i * strings.stride];
        int64_t integer;
        size_t width = integer_width(text, &integer);
        size += width ? width : length_width(text.length) + text.length;
        *pack_size += width ? pack_integer_size(integer) : pack_entry_size(text);
    }
    return size;
}

static inline uint8_t *put_strings(uint8_t *at, struct strings strings)
{
    for (size_t i = 0; i < strings.count; i++) {
        struct bytes text = strings.first[i * strings.stride];
        int64_t integer;
        size_t width = integer_width(text, &integer);
        if (width) {
            *at = (uint8_t)(STRING_INTEGER + width - 1);
            at = mempcpy(at + 1, &integer, width);
            continue;
        }
        width = length_width(text.length);
        *at++ = !width ? (uint8_t)text.length : width == 2 ? STRING_16_BITS : STRING_32_BITS;
        if (width)
            at = mempcpy(at, &text.length, width);
        at = mempcpy(at, text.data, text.length);
    }
    return at;
}

struct bytes node_take_unusual_string(const uint8_t **at, char scratch[static INTEGER_TEXT_MAX])
{
    unsigned mark = *(*at)++;
    unsigned width = mark == STRING_16_BITS   ? 2
                     : mark == STRING_32_BITS ? 4
                                              : mark - STRING_INTEGER + 1;
    uint64_t number = 0;
    for (unsigned i = 0; i < width; i++)
        number |= (uint64_t) * (*at)++ << 8 * i;
    if (mark < STRING_16_BITS) {
        unsigned unused_bits = (64 - 8 * width) % 64;
        return format_integer(scratch, (int64_t)(number << unused_bits) >> unused_bits);
    }
    *at += number;
    return (struct bytes){(const char *)*at - number, number};
}

/* ---- Writing */

OUT_OF_LINE static bool resize(struct node_link *link, size_t capacity)
{
    struct node *node =
        capacity <= INT32_MAX ? memory_realloc(MEMORY_DATA, link->node, capacity) : NULL;
    if (!node)
        return false;
    link->node = node;
    link->capacity = (uint32_t)memory_size(node);
    return true;
}

bool node_create(struct node_link *link, struct entry_id first_id, struct strings field_names,
                 size_t capacity)
{
    size_t pack_size =
        PACK_EMPTY_SIZE + pack_integer_size((int64_t)field_names.count) + PACK_SMALL_INTEGER_BYTES;
    size_t size = sizeof(struct node) + measure_strings(field_names, &pack_size);
    *link = (struct node_link){.first_id = first_id};
    if (!resize(link, MAX(capacity, size + ENTRY_OVERHEAD_MAX)))
        return false;
    *link->node = (struct node){.size = (uint32_t)size,
                                .field_count = (uint32_t)field_names.count,
                                .pack_size = (uint32_t)pack_size,
                                .first_entry = (uint32_t)size,
                                .live_from = (uint32_t)size};
    put_strings(link->node->field_names, field_names);
    return true;
}

bool node_append(struct node_link *link, struct entry_id id, unsigned flags, struct strings strings)
{
    bool has_names = !(flags & ENTRY_HAS_NODE_FIELDS);
    uint64_t ms = id.ms - link->first_id.ms, sequence = id.sequence - link->first_id.sequence;
    size_t pack_size = PACK_SMALL_INTEGER_BYTES + pack_integer_size((int64_t)ms) +
                       pack_integer_size((int64_t)sequence) +
                       pack_integer_size((int64_t)(strings.count + 3 + has_names));
    size_t size =
        varint_size(ms) + varint_size(zigzag(sequence)) + measure_strings(strings, &pack_size);
    if (has_names) {
        size += varint_size(strings.count / 2);
        pack_size += pack_integer_size((int64_t)strings.count / 2);
    }
    size_t end = link->node->size + varint_size(size << FLAG_BITS) + size + varint_size(size);
    size_t spare = link->node->entry_count ? MIN(end / 4, (size_t)SPARE_BYTES_MAX) : 0;
    if (unlikely(end > link->capacity) && !resize(link, end + spare))
        return false;
    struct node *node = link->node;
    uint8_t *at = put_varint((uint8_t *)node + node->size, size << FLAG_BITS | flags, 1);
    at = put_varint(put_varint(at, ms, 1), zigzag(sequence), 1);
    if (has_names)
        at = put_varint(at, strings.count / 2, 1);
    put_strings(at, strings);
    put_varint((uint8_t *)node + end - 1, size, -1);
    node->size = (uint32_t)end;
    node->pack_size += (uint32_t)pack_size;
    node->entry_count++;
    link->live_count += !(flags & ENTRY_IS_DELETED);
    return true;
}

void node_shrink(struct node_link *link)
{
    if (link->capacity - link->node->size > link->node->size / 16)
        resize(link, link->node->size);
}

void node_delete(struct node_link *link, const struct entry *entry)
{
    struct node *node = link->node;
    ((uint8_t *)node)[entry->offset] |= ENTRY_IS_DELETED;
    link->live_count--;
    if (node->live_from == entry->offset)
        node->live_from = entry->next_offset;
}

/* ---- Reading */

bool node_has_fields(const struct node *node, struct strings field_names)
{
    char scratch[INTEGER_TEXT_MAX];
    const uint8_t *at = node->field_names;
    if (field_names.count != node->field_count)
        return false;
    for (size_t i = 0; i < field_names.count; i++)
        if (!bytes_equal(node_take_string(&at, scratch), field_names.first[i * field_names.stride]))
            return false;
    return true;
}

size_t node_pack_size(const struct node_link *link)
{
    return link->node->pack_size + pack_integer_size(link->live_count) +
           pack_integer_size(link->node->entry_count - link->live_count);
}

static inline void read_entry(const struct node_link *link, uint32_t offset, struct entry *entry)
{
    const uint8_t *start = (const uint8_t *)link->node, *at = start + offset;
    uint64_t head = take_varint(&at, 1), size = head >> FLAG_BITS;
    entry->node = link->node;
    entry->offset = offset;
    entry->next_offset = (uint32_t)((size_t)(at - start) + size + varint_size(size));
    entry->flags = head & ((1 << FLAG_BITS) - 1);
    entry->id.ms = link->first_id.ms + take_varint(&at, 1);
    entry->id.sequence = link->first_id.sequence + unzigzag(take_varint(&at, 1));
    entry->field_count =
        head & ENTRY_HAS_NODE_FIELDS ? link->node->field_count : (uint32_t)take_varint(&at, 1);
    entry->strings = at;
}

void node_read(const struct node_link *link, uint32_t offset, struct entry *entry)
{
    read_entry(link, offset, entry);
}

void node_read_back(const struct node_link *link, uint32_t end_offset, struct entry *entry)
{
    const uint8_t *at = (const uint8_t *)link->node + end_offset - 1;
    uint64_t size = take_varint(&at, -1);
    size += varint_size(size) + varint_size(size << FLAG_BITS);
    node_read(link, end_offset - (uint32_t)size, entry);
}

/* Readers mostly continue where the last one stopped, so the search starts there if it can. */
bool node_seek(const struct node_link *link, struct entry_id id, struct entry *entry)
{
    struct node *node = link->node;
    struct entry each;
    uint32_t offset = node->live_from;
    if (node->last_found > offset) {
        read_entry(link, node->last_found, &each);
        offset = id_is_before(id, each.id) ? offset : node->last_found;
    }
    for (; offset < node->size; offset = each.next_offset) {
        read_entry(link, offset, &each);
        if (!id_is_before(each.id, id) && !(each.flags & ENTRY_IS_DELETED)) {
            node->last_found = offset;
            *entry = each;
            return true;
        }
    }
    return false;
}
