/* The `ttl-rule` setting: what is done for keys whose applications change no code. */
#pragma once

#include "core/base/buffer.h"

/* What a rule does; 0 where it says nothing. */
enum rule_action {
    RULE_JITTER_PERCENT,
    RULE_DEFAULT_TTL_S,
    RULE_MAX_TTL_S,
    RULE_EARLY_REFRESH_PERCENT,
    RULE_SINGLE_FLIGHT_MS,
    RULE_ACTIONS
};

struct rule {
    struct bytes pattern;
    size_t literal_length; /* of its start, before any wildcard */
    int64_t actions[RULE_ACTIONS];
};

/* Whether any rule has that action, or any that concerns deadlines. */
bool rules_have(enum rule_action action);
bool rules_shape_deadlines(void);

/* The first rule that matches, or NULL. It lasts until this core next asks. */
const struct rule *rule_for(struct bytes name);

/* Under the settings' lock; NULL past the last. */
const struct rule *rule_at(size_t index);
/* As the setting has it. */
void rule_format(struct buffer *out, const struct rule *rule);

/* Appends a line for each rule whose early-refresh seems to cover locks or sessions. */
void rules_write_warnings(struct buffer *out);
