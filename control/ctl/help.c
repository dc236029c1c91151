#include "control/ctl/help.h"

enum { LINE_COLUMNS = 80, LABEL_COLUMNS = 24 };

const char *const help_exit_meanings[] = {
    [EXIT_DONE] = "Done",
    [EXIT_REFUSED] = "Refused or failed, or a check found a fault",
    [EXIT_USAGE] = "The command line is wrong",
    [EXIT_UNREACHABLE] = "mayflyd cannot be reached, or does not answer",
};

void help_append_usage(struct buffer *text, const struct ctl_command *command)
{
    buffer_printf(text, "%s", command->name);
    FOR_EACH_PARAMETER (argument, command->arguments)
        buffer_printf(text,
                      argument->flags & CTL_OPTIONAL || argument->initial ? " [%s%s]" : " %s%s",
                      argument->value, argument->flags & CTL_REPEATED ? "..." : "");
    FOR_EACH_PARAMETER (option, command->options)
        buffer_printf(text, option->flags & CTL_REQUIRED ? " --%s%s%s" : " [--%s%s%s]",
                      option->name, option->value ? " " : "", option->value ? option->value : "");
}

void help_append_label(struct buffer *text, const struct ctl_parameter *parameter, bool is_option)
{
    if (parameter->letter)
        buffer_printf(text, "-%c, ", parameter->letter);
    if (is_option)
        buffer_printf(text, "--%s%s", parameter->name, parameter->value ? " " : "");
    if (parameter->value)
        buffer_printf(text, "%s", parameter->value);
}

void help_append_meaning(struct buffer *text, const struct ctl_parameter *parameter)
{
    buffer_printf(text, "%s", parameter->help);
    if (parameter->initial)
        buffer_printf(text, " (default: %s)", parameter->initial);
}

/* Returns the length of the text up to the next space that is outside brackets. */
static int word_length(const char *text)
{
    int length = 0;
    for (int depth = 0; text[length] && (depth > 0 || text[length] != ' '); length++)
        depth += (text[length] == '[') - (text[length] == ']');
    return length;
}

/* Prints wrapped and indented text. The cursor must already be at column `indent`. */
static void print_wrapped(FILE *out, int indent, const char *text)
{
    for (int column = indent, length; *text; text += length + (text[length] == ' ')) {
        length = word_length(text);
        if (column > indent && column + 1 + length > LINE_COLUMNS)
            (void)fprintf(out, "\n%*s", column = indent, "");
        column += fprintf(out, "%s%.*s", column > indent ? " " : "", length, text);
    }
    (void)fputc('\n', out);
}

static void print_entry(FILE *out, const char *label, const char *meaning)
{
    int column = fprintf(out, "  %s  ", label);
    (void)fprintf(out, "%s%*s", column > LABEL_COLUMNS ? "\n" : "",
                  LABEL_COLUMNS - (column > LABEL_COLUMNS ? 0 : column), "");
    print_wrapped(out, LABEL_COLUMNS, meaning);
}

static void print_parameter(FILE *out, const struct ctl_parameter *parameter, bool is_option)
{
    struct buffer label = {0}, meaning = {0};
    help_append_label(&label, parameter, is_option);
    help_append_meaning(&meaning, parameter);
    print_entry(out, buffer_string(&label), buffer_string(&meaning));
    buffer_free(&label);
    buffer_free(&meaning);
}

static void print_command(FILE *out, const struct ctl_command *command)
{
    struct buffer usage = {0};
    help_append_usage(&usage, command);
    print_wrapped(out, fprintf(out, "Usage: mayflyctl "), buffer_string(&usage));
    buffer_free(&usage);
    (void)fprintf(out, "\n%s.\n", command->summary);
    if (command->details)
        print_wrapped(out, 0, command->details);
    if (command->arguments[0].name || command->options[0].name)
        (void)fputc('\n', out);
    FOR_EACH_PARAMETER (argument, command->arguments)
        print_parameter(out, argument, false);
    FOR_EACH_PARAMETER (option, command->options)
        print_parameter(out, option, true);
    if (command->example)
        (void)fprintf(out, "\nExample: mayflyctl %s\n", command->example);
}

void help_print(FILE *out, const char *name)
{
    const struct ctl_command *named = ctl_command_named(name), *command;
    if (named)
        print_command(out, named);
    else
        (void)fprintf(out, "Usage: mayflyctl %s%sCOMMAND [OPTION...]\n", name, *name ? " " : "");
    if (!*name) {
        (void)fputc('\n', out);
        print_wrapped(out, 0, CTL_DESCRIPTION);
    }
    for (size_t i = 0, listed = 0; (command = ctl_command_at(i)); i++) {
        if (command == named || !ctl_command_is_under(command, name))
            continue;
        if (!listed++)
            (void)fputs("\nCommands (each has its own --help):\n", out);
        print_entry(out, command->name, command->summary);
    }
    if (*name)
        return;
    (void)fputs("\nOptions of every command:\n", out);
    FOR_EACH_PARAMETER (option, ctl_common_options)
        print_parameter(out, option, true);
    (void)fputs("\nExit status:\n", out);
    for (size_t code = 0; code < ARRAY_COUNT(help_exit_meanings); code++)
        (void)fprintf(out, "  %zu  %s\n", code, help_exit_meanings[code]);
}
