/* mayflyctl: parses the command line, runs the command, and displays its result. */
#include <errno.h>
#include <locale.h>

#include "control/ctl/client.h"
#include "control/ctl/completion.h"
#include "control/ctl/display.h"
#include "control/ctl/help.h"
#include "control/ctl/parse.h"
#include "core/base/version.h"

static enum exit_code explain_misuse(struct command_line *invocation)
{
    display_error("%s", buffer_string(&invocation->error));
    struct buffer usage = {0};
    if (invocation->command) {
        help_append_usage(&usage, invocation->command);
        (void)fprintf(stderr, "Usage: mayflyctl %s\n", buffer_string(&usage));
    }
    (void)fprintf(stderr, "See 'mayflyctl %s%s--help'.\n", buffer_string(&invocation->name),
                  invocation->name.length ? " " : "");
    buffer_free(&usage);
    return EXIT_USAGE;
}

static enum exit_code run(struct command_line *invocation)
{
    const struct ctl_command *command = invocation->command;
    if (ctl_switch(invocation->common, "version")) {
        printf("mayflyctl %s\n", MAYFLY_VERSION);
        return EXIT_DONE;
    }
    bool wants_help = ctl_switch(invocation->common, "help");
    if (wants_help || !command) {
        help_print(wants_help ? stdout : stderr, buffer_string(&invocation->name));
        return wants_help ? EXIT_DONE : EXIT_USAGE;
    }
    if (!invocation_finish(invocation))
        return explain_misuse(invocation);
    client_choose_socket(ctl_text(invocation->common, "socket"));
    display_as_json = ctl_switch(invocation->common, "json");
    json_t *result = NULL;
    enum exit_code code = (command->run ? command->run : client_ask)(invocation->request, &result);
    if (result)
        display(result);
    json_decref(result);
    return code;
}

int main(int count, char **words)
{
    (void)setlocale(LC_CTYPE, "");
    if (count > 1 && strcmp(words[1], COMPLETION_FLAG) == 0)
        return (int)completion_print(count - 1, words + 1);
    struct command_line invocation;
    enum exit_code code =
        invocation_read(&invocation, count, words) ? run(&invocation) : explain_misuse(&invocation);
    invocation_free(&invocation);
    if (code == EXIT_DONE && (fflush(stdout) != 0 || ferror(stdout))) {
        display_error("cannot write the output: %s", strerror(errno));
        code = EXIT_REFUSED;
    }
    return (int)code;
}
