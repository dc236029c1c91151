/* The table of value types. Each line gives a type's constant and the prefix of its row, a `struct
 * value_type` (core/store/keyspace/value_type.h) that the type defines in its folder under
 * core/types/. A line without a row fails to link. */
#pragma once

#define VALUE_TYPES(X)                                                                             \
    X(TYPE_STRING, string)                                                                         \
    X(TYPE_HASH, hash)                                                                             \
    X(TYPE_LIST, list)                                                                             \
    X(TYPE_SET, set)                                                                               \
    X(TYPE_ZSET, zset)                                                                             \
    X(TYPE_STREAM, xstream)

#define TYPE_CONSTANT(constant, prefix) constant,
enum item_type { VALUE_TYPES(TYPE_CONSTANT) TYPE_COUNT };
#undef TYPE_CONSTANT
