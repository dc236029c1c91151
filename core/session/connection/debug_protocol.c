/* DEBUG PROTOCOL sends a sample of each RESP type, for the test suites of clients and of Redis,
 * which expect these exact values. */
#include "core/session/connection/debug.h"

#define BIG_NUMBER "1234567999999999999999999999999999999"
#define ATTRIBUTED "$39\r\nSome real reply following the attribute\r\n"
#define ELEMENTS "3\r\n:0\r\n:1\r\n:2\r\n"

static const struct sample {
    const char *type, *resp2, *resp3;
} samples[] = {
    {"string", "$11\r\nHello World\r\n", "$11\r\nHello World\r\n"},
    {"integer", ":12345\r\n", ":12345\r\n"},
    {"double", "$5\r\n3.141\r\n", ",3.141\r\n"},
    {"bignum", "$37\r\n" BIG_NUMBER "\r\n", "(" BIG_NUMBER "\r\n"},
    {"null", "$-1\r\n", "_\r\n"},
    {"array", "*" ELEMENTS, "*" ELEMENTS},
    {"set", "*" ELEMENTS, "~" ELEMENTS},
    {"map", "*6\r\n:0\r\n:0\r\n:1\r\n:1\r\n:2\r\n:0\r\n",
     "%3\r\n:0\r\n#f\r\n:1\r\n#t\r\n:2\r\n#f\r\n"},
    {"attrib", ATTRIBUTED,
     "|1\r\n$14\r\nkey-popularity\r\n*2\r\n$7\r\nkey:123\r\n:90\r\n" ATTRIBUTED},
    {"push", "-ERR RESP2 is not supported by this command\r\n",
     "$40\r\nSome real reply following the push reply\r\n"},
    {"verbatim", "$25\r\nThis is a verbatim\nstring\r\n",
     "=29\r\ntxt:This is a verbatim\nstring\r\n"},
    {"true", ":1\r\n", "#t\r\n"},
    {"false", ":0\r\n", "#f\r\n"},
};

static void run_protocol(struct call *call)
{
    if (!debug_is_allowed(call))
        return;
    const struct sample *sample = samples;
    while (sample < samples + ARRAY_COUNT(samples) && !call_option_is(call, 2, sample->type))
        sample++;
    if (sample == samples + ARRAY_COUNT(samples)) {
        call_error(call,
                   "ERR Wrong protocol type name. Please use one of the following: string|"
                   "integer|double|bignum|null|array|set|map|attrib|push|verbatim|true|false");
        return;
    }
    /* A script is given a reply without its attributes. */
    bool is_resp3 = call->reply->protocol == 3 &&
                    !(call->flags & CALL_IN_SCRIPT && call_option_is(call, 2, "attrib"));
    reply_raw(call->reply, bytes_of(is_resp3 ? sample->resp3 : sample->resp2));
    /* Within a transaction or a script, a push would be taken for another command's reply. */
    if (is_resp3 && !call->parent && call_option_is(call, 2, "push"))
        reply_raw(call->reply, BYTES(">2\r\n$16\r\nserver-cpu-usage\r\n:42\r\n"));
}

// clang-format off
static const struct command commands[] = {
    {.name = "debug|protocol", .run = run_protocol, .arity = 3, .flags = DEBUG_FLAGS,
     .syntax = "type", .summary = "Returns a sample of a RESP type, such as map or bignum."},
};
// clang-format on
REGISTER_COMMANDS(commands)
