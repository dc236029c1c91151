/* `mayflyctl keys` and `mayflyctl rule`. */
#include "control/ctl/grammar.h"

// clang-format off
#define CHOICE_OF_KEYS \
    {"match", "PATTERN", "Only these keys, as for KEYS"}, \
    {"db", "N", "Only this database", .max = INT32_MAX}, \
    {"limit", "N", "Show so many", .min = 1, .max = 1000, .initial = "20", .letter = 'n'}
// clang-format on

static const struct ctl_command commands[] = {
    {"keys biggest", "Find the keys that take the most memory",
     "The cores walk their keys in slices, between requests. Sizes are those of MEMORY USAGE.",
     .options = {CHOICE_OF_KEYS}},
    {"keys hottest", "Watch the requests, and find the keys used most",
     "Uses of absent keys count too. Among thousands of keys a count may be low, never high.",
     .options = {{"seconds", "S", "Watch so long", .min = 1, .max = 3600, .initial = "3"},
                 CHOICE_OF_KEYS}},
    {"keys prefixes", "Add up keys and memory by prefix, with the share that has no TTL",
     "The cores walk their keys in slices, between requests.",
     .options = {{"depth", "N", "A prefix has up to so many parts", .min = 1, .max = 16,
                  .initial = "1"},
                 {"delimiter", "C", "The character that ends a part", .initial = ":"},
                 CHOICE_OF_KEYS},
     .example = "keys prefixes --match 'user:*' --depth 2"},

    {"rule list", "Show the TTL rules, of which the first match wins"},
    {"rule match", "Show the rule that applies to a key",
     .arguments = {{"key", "KEY", "It need not exist"}}},
    {"rule set", "Add a TTL rule, or replace the one with that pattern",
     "It changes the ttl-rule setting, which config rewrite stores. A rule without actions exempts "
     "its keys from later ones.",
     .arguments = {{"pattern", "PATTERN", "The keys, as for KEYS"},
                   {"actions", "ACTION",
                    "jitter P%, default-ttl S, max-ttl S, early-refresh P% or single-flight MS",
                    CTL_OPTIONAL | CTL_REPEATED}},
     .options = {{"position", "N", "Its place, where 1 is first; a new rule goes last otherwise",
                  .min = 1, .max = INT32_MAX}},
     .example = "rule set 'page:*' default-ttl 600 jitter 10%"},
    {"rule remove", "Remove a TTL rule", .arguments = {{"pattern", "PATTERN", "The rule's own"}}},
};
REGISTER_CTL_COMMANDS(commands)
