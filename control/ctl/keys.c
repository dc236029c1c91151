/* `mayflyctl keys` and `mayflyctl rule`. */
#include "control/ctl/grammar.h"

// clang-format off
#define CHOICE_OF_KEYS \
    {"match", "PATTERN", "Only these keys, as for KEYS"}, \
    {"db", "N", "Only this database", .max = INT32_MAX}, \
    {"limit", "N", "Show so many", .min = 1, .max = 1000, .initial = "20", .letter = 'n'}
// clang-format on

static const struct ctl_command commands[] = {
    {.name = "keys biggest",
     .summary = "Find the keys that take the most memory",
     .details =
         "The cores walk their keys in slices, between requests. Sizes are those of MEMORY USAGE.",
     .options = {CHOICE_OF_KEYS}},
    {.name = "keys hottest",
     .summary = "Watch the requests, and find the keys used most",
     .details =
         "Uses of absent keys count too. Among thousands of keys a count may be low, never high.",
     .options = {{.name = "seconds",
                  .value = "S",
                  .help = "Watch so long",
                  .min = 1,
                  .max = 3600,
                  .initial = "3"},
                 CHOICE_OF_KEYS}},
    {.name = "keys prefixes",
     .summary = "Add up keys and memory by prefix, with the share that has no TTL",
     .details = "The cores walk their keys in slices, between requests.",
     .options = {{.name = "depth",
                  .value = "N",
                  .help = "A prefix has up to so many parts",
                  .min = 1,
                  .max = 16,
                  .initial = "1"},
                 {.name = "delimiter",
                  .value = "C",
                  .help = "The character that ends a part",
                  .initial = ":"},
                 CHOICE_OF_KEYS},
     .example = "keys prefixes --match 'user:*' --depth 2"},

    {.name = "rule list", .summary = "Show the TTL rules, of which the first match wins"},
    {.name = "rule match",
     .summary = "Show the rule that applies to a key",
     .arguments = {{.name = "key", .value = "KEY", .help = "It need not exist"}}},
    {.name = "rule set",
     .summary = "Add a TTL rule, or replace the one with that pattern",
     .details = "It changes the ttl-rule setting, which config rewrite stores. A rule without "
                "actions exempts "
                "its keys from later ones.",
     .arguments = {{.name = "pattern", .value = "PATTERN", .help = "The keys, as for KEYS"},
                   {.name = "actions",
                    .value = "ACTION",
                    .help =
                        "jitter P%, default-ttl S, max-ttl S, early-refresh P% or single-flight MS",
                    .flags = CTL_OPTIONAL | CTL_REPEATED}},
     .options = {{.name = "position",
                  .value = "N",
                  .help = "Its place, where 1 is first; a new rule goes last otherwise",
                  .min = 1,
                  .max = INT32_MAX}},
     .example = "rule set 'page:*' default-ttl 600 jitter 10%"},
    {.name = "rule remove",
     .summary = "Remove a TTL rule",
     .arguments = {{.name = "pattern", .value = "PATTERN", .help = "The rule's own"}}},
};
REGISTER_CTL_COMMANDS(commands)
