/* `mayflyctl manual`: prints the command declarations as a man page. */
#include "control/admin/protocol.h"
#include "control/ctl/help.h"
#include "core/base/version.h"

/* Prints a line of text, escaped so that roff takes it literally. */
static void print_line(const char *text)
{
    printf("\\&");
    for (; *text; text++) {
        const char *special = *text == '\\'   ? "\\e"
                              : *text == '-'  ? "\\-"
                              : *text == '\'' ? "\\(aq"
                                              : NULL;
        if (special)
            printf("%s", special);
        else
            putchar(*text);
    }
    putchar('\n');
}

static void print_and_clear(struct buffer *text)
{
    print_line(buffer_string(text));
    buffer_free(text);
}

static void print_parameter(const struct ctl_parameter *parameter, bool is_option)
{
    struct buffer text = {0};
    printf(".TP\n.B\n");
    help_append_label(&text, parameter, is_option);
    print_and_clear(&text);
    help_append_meaning(&text, parameter);
    print_and_clear(&text);
}

static void print_command(const struct ctl_command *command)
{
    struct buffer text = {0};
    printf(".PP\n.B\n");
    help_append_usage(&text, command);
    print_and_clear(&text);
    printf(".RS\n");
    buffer_printf(&text, "%s. %s", command->summary, command->details ? command->details : "");
    print_and_clear(&text);
    FOR_EACH_PARAMETER (argument, command->arguments)
        print_parameter(argument, false);
    FOR_EACH_PARAMETER (option, command->options)
        print_parameter(option, true);
    if (command->example) {
        printf(".PP\nExample: mayflyctl\n");
        print_line(command->example);
    }
    printf(".RE\n");
}

static enum exit_code print_manual(json_t *request, json_t **result)
{
    (void)request, (void)result;
    printf(".TH MAYFLYCTL 1 \"\" \"Mayfly " MAYFLY_VERSION "\" \"Mayfly Manual\"\n.nh\n.ad l\n"
           ".SH NAME\nmayflyctl \\- inspect and control a Mayfly node\n"
           ".SH SYNOPSIS\n.B mayflyctl\n.I COMMAND\n.RI [ OPTION ...]\n"
           ".SH DESCRIPTION\n" CTL_DESCRIPTION "\n.SH OPTIONS\n");
    FOR_EACH_PARAMETER (option, ctl_common_options)
        print_parameter(option, true);
    printf(".SH COMMANDS\n");
    for (size_t i = 0; ctl_command_at(i); i++)
        print_command(ctl_command_at(i));
    printf(".SH EXIT STATUS\n");
    for (size_t code = 0; code < ARRAY_COUNT(help_exit_meanings); code++)
        printf(".TP\n.B %zu\n%s\n", code, help_exit_meanings[code]);
    printf(".SH ENVIRONMENT\n.TP\n.B " ADMIN_SOCKET_VARIABLE "\nThe admin socket.\n"
           ".SH SEE ALSO\n.BR mayflyd (8)\n");
    return EXIT_DONE;
}

static const struct ctl_command commands[] = {
    {.name = "manual",
     .summary = "Print the man page",
     .run = print_manual,
     .example = "manual | man -l -"},
};
REGISTER_CTL_COMMANDS(commands)
