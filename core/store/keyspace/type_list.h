/* The value types. */
#pragma once

enum item_type {
    TYPE_STRING,
    TYPE_HASH,
    TYPE_LIST,
    TYPE_SET,
    TYPE_ZSET,
    TYPE_COUNT,
};
