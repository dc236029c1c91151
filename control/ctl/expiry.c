/* `mayflyctl expiry`. */
#include "control/ctl/grammar.h"

static const struct ctl_command commands[] = {
    {.name = "expiry forecast",
     .summary = "Chart the coming expirations, and name the herds",
     .details =
         "A herd is a run of seconds in each of which many keys die, and five times as many as is "
         "usual around then.",
     .options = {{.name = "horizon",
                  .value = "S",
                  .help = "Look this many seconds ahead",
                  .min = 1,
                  .max = (int64_t)31 * 86400,
                  .initial = "86400"},
                 {.name = "rate",
                  .value = "KEYS",
                  .help = "The fewest keys a second that make a herd",
                  .min = 1,
                  .max = INT32_MAX,
                  .initial = "1000"}}},
    {.name = "expiry spread",
     .summary = "Spread deadlines over the seconds before them",
     .details =
         "Each matching key's deadline moves to a random earlier moment. No key lives longer.",
     .arguments = {{.name = "pattern", .value = "PATTERN", .help = "The keys, as for KEYS"}},
     .options = {{.name = "window",
                  .value = "S",
                  .help = "Move a deadline by at most this many seconds",
                  .flags = CTL_REQUIRED,
                  .min = 1,
                  .max = INT32_MAX},
                 {.name = "db", .value = "N", .help = "Only in this database", .max = INT32_MAX},
                 {.name = "dry-run", .value = NULL, .help = "Only show what it would do"}},
     .example = "expiry spread 'page:*' --window 300"},
};
REGISTER_CTL_COMMANDS(commands)
