/* A command with blanks in it, encoded beforehand so that a request costs the client little. */
#pragma once

#include "tests/bench/load/load.h"

enum blank {
    BLANK_KEY,
    BLANK_NEXT,    /* a further key, at random */
    BLANK_VALUE,   /* that of the last key */
    BLANK_NUMBER,  /* that of the last key */
    BLANK_MEMBER,  /* a name like a key's, for one of a collection's --members */
    BLANK_INDEX,   /* that member's number */
    BLANK_DEGREES, /* a longitude or latitude from 0 to 1, at random */
    BLANK_NONE,
};

/* RESP, and then a blank. A template is a row of these, up to one with BLANK_NONE. */
struct piece {
    const char *text;
    size_t size;
    enum blank blank;
};

/* From words, among which {key}, {next}, {value}, {number}, {member}, {index} and {degrees} are
 * blanks. */
const struct piece *template_of(const char *words);
