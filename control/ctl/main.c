/* mayflyctl: finds the command in its table, asks mayflyd, and displays the result. */
#include <getopt.h>
#include <locale.h>
#include <stdio.h>

#include "control/admin/protocol.h"
#include "control/ctl/client.h"
#include "control/ctl/display.h"
#include "core/server/server.h"

struct command {
    const char *name; /* a noun, and a verb if it has several; also the admin request's name */
    const char *help;
};

static const struct command commands[] = {
    {"status", "The device, its link, and each core's packets, connections, requests and keys"},
    {"port reset", "Reset the NIC; connections survive"},
};

static void print_help(FILE *out)
{
    (void)fprintf(out, "Usage: mayflyctl [--socket PATH] [--json] COMMAND\n\nCommands:\n");
    for (size_t i = 0; i < ARRAY_COUNT(commands); i++)
        (void)fprintf(out, "  %-18s %s\n", commands[i].name, commands[i].help);
    (void)fprintf(out,
                  "\nOptions:\n"
                  "  -s, --socket PATH  mayflyd's admin socket (./" ADMIN_SOCKET_DEFAULT ")\n"
                  "  -j, --json         Print JSON instead of tables\n"
                  "  -h, --help         Print this\n"
                  "  -v, --version      Print the version\n\n"
                  "Exit status: 0 done, 1 refused, 2 bad usage, 3 mayflyd cannot be reached.\n");
}

static const struct command *find_command(int count, char **words)
{
    struct buffer name = {0};
    for (int i = 0; i < count; i++)
        buffer_printf(&name, "%s%s", i ? " " : "", words[i]);
    const struct command *found = NULL;
    for (size_t i = 0; i < ARRAY_COUNT(commands); i++)
        if (bytes_is(buffer_bytes(&name), commands[i].name))
            found = &commands[i];
    if (!found)
        display_error("there is no command '%s'; --help lists them", buffer_string(&name));
    buffer_free(&name);
    return found;
}

int main(int count, char **arguments)
{
    static const struct option options[] = {
        {"socket", required_argument, NULL, 's'},
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},
        {0},
    };
    (void)setlocale(LC_CTYPE, "");
    const char *socket_path = ADMIN_SOCKET_DEFAULT;
    bool as_json = false;
    for (int option; (option = getopt_long(count, arguments, "s:jhv", options, NULL)) != -1;) {
        switch (option) {
        case 's':
            socket_path = optarg;
            break;
        case 'j':
            as_json = true;
            break;
        case 'h':
            print_help(stdout);
            return EXIT_DONE;
        case 'v':
            printf("mayflyctl %s\n", MAYFLY_VERSION);
            return EXIT_DONE;
        default:
            return EXIT_USAGE;
        }
    }
    if (optind == count) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    const struct command *command = find_command(count - optind, arguments + optind);
    if (!command)
        return EXIT_USAGE;
    json_t *result = NULL;
    enum exit_code code =
        client_ask(socket_path, json_pack("{s:s}", "request", command->name), &result);
    if (code == EXIT_DONE)
        display(result, as_json);
    json_decref(result);
    return (int)code;
}
