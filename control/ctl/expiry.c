/* The declarations of `mayflyctl expiry forecast` and `mayflyctl expiry spread`. */
#include "control/ctl/grammar.h"

static const struct ctl_command commands[] = {
    {.name = "expiry forecast",
     .summary = "Chart upcoming expirations, and list the herds",
     .details = "A herd is a run of seconds in which many keys expire, at more than five times the "
                "usual rate.",
     .options = {{.name = "horizon",
                  .value = "S",
                  .help = "Look this many seconds ahead",
                  .min = 1,
                  .max = (int64_t)31 * 86400,
                  .initial = "86400"},
                 {.name = "rate",
                  .value = "KEYS",
                  .help = "Minimum expirations per second that count as a herd",
                  .min = 1,
                  .max = INT32_MAX,
                  .initial = "1000"}}},
    {.name = "expiry spread",
     .summary = "Spread out the expiry times of matching keys",
     .details = "Each matching key's TTL is shortened by a random amount. No TTL is extended.",
     .arguments = {{.name = "pattern",
                    .value = "PATTERN",
                    .help = "Glob pattern that selects the keys"}},
     .options =
         {{.name = "window",
           .value = "S",
           .help = "Shorten each TTL by at most S seconds",
           .flags = CTL_REQUIRED,
           .min = 1,
           .max = INT32_MAX},
          {.name = "db", .value = "N", .help = "Change only keys in database N", .max = INT32_MAX},
          {.name = "dry-run", .help = "Show the effect without changing any key"}},
     .example = "expiry spread 'page:*' --window 300"},
};
REGISTER_CTL_COMMANDS(commands)
