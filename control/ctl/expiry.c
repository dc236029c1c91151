/* `mayflyctl expiry`. */
#include "control/ctl/grammar.h"

static const struct ctl_command commands[] = {
    {"expiry forecast", "Chart the coming expirations, and name the herds",
     "A herd is a run of seconds in each of which many keys die, and five times as many as is "
     "usual around then.",
     .options = {{"horizon", "S", "Look this many seconds ahead", .min = 1,
                  .max = (int64_t)31 * 86400, .initial = "86400"},
                 {"rate", "KEYS", "The fewest keys a second that make a herd", .min = 1,
                  .max = INT32_MAX, .initial = "1000"}}},
    {"expiry spread", "Spread deadlines over the seconds before them",
     "Each matching key's deadline moves to a random earlier moment. No key lives longer.",
     .arguments = {{"pattern", "PATTERN", "The keys, as for KEYS"}},
     .options = {{"window", "S", "Move a deadline by at most this many seconds", CTL_REQUIRED,
                  .min = 1, .max = INT32_MAX},
                 {"db", "N", "Only in this database", .max = INT32_MAX},
                 {"dry-run", NULL, "Only show what it would do"}},
     .example = "expiry spread 'page:*' --window 300"},
};
REGISTER_CTL_COMMANDS(commands)
