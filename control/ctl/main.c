/* mayflyctl: finds the command in its table, asks mayflyd, and displays the result. */
#include <getopt.h>
#include <locale.h>
#include <stdio.h>
#include <unistd.h>

#include "control/admin/protocol.h"
#include "control/ctl/client.h"
#include "control/ctl/display.h"
#include "core/server/server.h"

enum { POLL_INTERVAL_US = 20000, OPTIONS_MAX = 3, FIRST_COMMAND_OPTION = 256 };

struct command {
    const char *name; /* a noun, and a verb if it has several; also the admin request's name */
    const char *help;
    const char *syntax;
    const char *argument;             /* the request's name for the one word that follows */
    const char *options[OPTIONS_MAX]; /* those that it takes, of `options` below */
};

static const struct command commands[] = {
    {"status", "The device, its link, and each core's packets, connections, requests and keys"},
    {"port reset", "Reset the NIC; connections survive"},
    {"config check", "Warn of running settings that look unwise"},
    {"expiry forecast",
     "Chart the expirations of the next S seconds (a day), and name the herds: the runs of\n"
     "      seconds with at least KEYS (1000) each, and five times the rate around them",
     "[--horizon S] [--rate KEYS]", .options = {"horizon", "rate"}},
    {"expiry spread",
     "Spread the matching keys' deadlines over the S seconds before them",
     "PATTERN --window S [--db N] [--dry-run]",
     "pattern",
     {"window", "db", "dry-run"}},
};

static const struct option options[] = {
    {"socket", required_argument, NULL, 's'},
    {"json", no_argument, NULL, 'j'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'v'},
    {"horizon", required_argument, NULL, FIRST_COMMAND_OPTION},
    {"rate", required_argument, NULL, FIRST_COMMAND_OPTION + 1},
    {"window", required_argument, NULL, FIRST_COMMAND_OPTION + 2},
    {"db", required_argument, NULL, FIRST_COMMAND_OPTION + 3},
    {"dry-run", no_argument, NULL, FIRST_COMMAND_OPTION + 4},
    {0},
};

struct invocation {
    const char *socket_path;
    bool as_json;
    json_t *request;
};

static void print_help(FILE *out)
{
    (void)fprintf(out, "Usage: mayflyctl [--socket PATH] [--json] COMMAND\n\nCommands:\n");
    for (size_t i = 0; i < ARRAY_COUNT(commands); i++)
        (void)fprintf(out, "  %s%s%s\n      %s\n", commands[i].name, commands[i].syntax ? " " : "",
                      commands[i].syntax ? commands[i].syntax : "", commands[i].help);
    (void)fprintf(out,
                  "\nOptions:\n"
                  "  -s, --socket PATH  mayflyd's admin socket (./" ADMIN_SOCKET_DEFAULT ")\n"
                  "  -j, --json         Print JSON instead of tables\n"
                  "  -h, --help         Print this\n"
                  "  -v, --version      Print the version\n\n"
                  "Exit status: 0 done, 1 refused, 2 bad usage, 3 mayflyd cannot be reached.\n");
}

/* Sets `used` to the words of its name. */
static const struct command *find_command(int count, char **words, int *used)
{
    struct buffer name = {0};
    const struct command *found = NULL;
    for (*used = 0; *used < count && !found; ++*used) {
        buffer_printf(&name, "%s%s", *used ? " " : "", words[*used]);
        for (size_t i = 0; i < ARRAY_COUNT(commands); i++)
            if (bytes_is(buffer_bytes(&name), commands[i].name))
                found = &commands[i];
    }
    if (!found)
        display_error("there is no command '%s'; --help lists them", buffer_string(&name));
    buffer_free(&name);
    return found;
}

/* The request holds the options so far. */
static bool complete_request(json_t *request, int count, char **words)
{
    int used;
    const struct command *command = find_command(count, words, &used);
    if (!command)
        return false;
    size_t known = 0;
    for (size_t i = 0; i < OPTIONS_MAX && command->options[i]; i++)
        known += json_object_get(request, command->options[i]) != NULL;
    if (known != json_object_size(request) || count - used != (command->argument != NULL)) {
        display_error("usage: %s %s", command->name, command->syntax ? command->syntax : "");
        return false;
    }
    if (command->argument &&
        json_object_set_new(request, command->argument, json_string(words[used])) != 0) {
        display_error("the %s is not UTF-8", command->argument);
        return false;
    }
    return json_object_set_new(request, "request", json_string(command->name)) == 0;
}

/* False if there is nothing to ask the server; `code` then says why. */
static bool read_invocation(int count, char **arguments, struct invocation *invocation,
                            enum exit_code *code)
{
    *code = EXIT_USAGE;
    for (int option, index = 0;
         (option = getopt_long(count, arguments, "s:jhv", options, &index)) != -1;) {
        if (option == 's') {
            invocation->socket_path = optarg;
        } else if (option == 'j') {
            invocation->as_json = true;
        } else if (option >= FIRST_COMMAND_OPTION) {
            json_object_set_new(invocation->request, options[index].name,
                                options[index].has_arg ? json_string_nocheck(optarg) : json_true());
        } else {
            if (option == 'h')
                print_help(stdout);
            if (option == 'v')
                printf("mayflyctl %s\n", MAYFLY_VERSION);
            *code = option == '?' ? EXIT_USAGE : EXIT_DONE;
            return false;
        }
    }
    if (optind == count)
        print_help(stderr);
    return optind < count &&
           complete_request(invocation->request, count - optind, arguments + optind);
}

/* Follows a long job to its end: see control/admin/job.h. */
static enum exit_code ask(const struct invocation *invocation, json_t **result)
{
    enum exit_code code =
        client_ask(invocation->socket_path, json_incref(invocation->request), result);
    for (json_t *job; (job = json_object_get(*result, "job"));) {
        json_t *request = json_pack("{s:s,s:O}", "request", "job", "job", job);
        display_progress((int)json_integer_value(json_object_get(*result, "percent")));
        json_decref(*result);
        *result = NULL;
        usleep(POLL_INTERVAL_US);
        display_progress(-1);
        code = client_ask(invocation->socket_path, request, result);
    }
    return code;
}

int main(int count, char **arguments)
{
    (void)setlocale(LC_CTYPE, "");
    struct invocation invocation = {ADMIN_SOCKET_DEFAULT, false, json_object()};
    enum exit_code code;
    json_t *result = NULL;
    if (read_invocation(count, arguments, &invocation, &code) &&
        (code = ask(&invocation, &result)) == EXIT_DONE)
        display(result, invocation.as_json);
    json_decref(result);
    json_decref(invocation.request);
    return (int)code;
}
