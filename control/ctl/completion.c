#include "control/ctl/completion.h"

#include <stdio.h>

#include "control/ctl/client.h"
#include "control/ctl/parse.h"

static json_t *values_of(const struct ctl_parameter *parameter)
{
    return parameter->suggest ? parameter->suggest() : parameter_choices(parameter);
}

enum exit_code completion_print(int count, char **words)
{
    const char *typed = count > 1 ? words[--count] : "";
    struct command_line invocation;
    bool is_sound = invocation_read(&invocation, count, words);
    client_choose_socket(ctl_text(invocation.common, "socket"));
    const struct ctl_parameter *parameter = invocation.unfinished;
    json_t *offers = NULL;
    if (parameter) {
        offers = values_of(parameter);
    } else if (is_sound && typed[0] != '-') {
        parameter = invocation_next_argument(&invocation);
        offers = parameter ? values_of(parameter) : invocation_next_words(&invocation);
    }
    if (is_sound && !parameter && !json_array_size(offers)) {
        json_decref(offers);
        offers = invocation_option_names(&invocation);
    }
    for (size_t i = 0; i < json_array_size(offers); i++) {
        const char *offer = json_string_value(json_array_get(offers, i));
        if (offer && strncmp(offer, typed, strlen(typed)) == 0)
            puts(offer);
    }
    json_decref(offers);
    invocation_free(&invocation);
    return parameter && (parameter->flags & CTL_PATH) ? EXIT_REFUSED : EXIT_DONE;
}

static enum exit_code print_script(json_t *request, json_t **result)
{
    (void)request, (void)result;
    printf("# bash completion for mayflyctl\n"
           "_mayflyctl() {\n"
           "    local words offers\n"
           "    read -ra words <<<\"${COMP_LINE:0:COMP_POINT}\"\n"
           "    [[ ${COMP_LINE:COMP_POINT-1:1} == ' ' ]] && words+=('')\n"
           "    COMPREPLY=()\n"
           "    offers=$(\"$1\" " COMPLETION_FLAG " \"${words[@]:1}\" 2>/dev/null) ||\n"
           "        compopt -o default 2>/dev/null\n"
           "    [[ -z $offers ]] || mapfile -t COMPREPLY <<<\"$offers\"\n"
           "}\n"
           "complete -F _mayflyctl mayflyctl\n");
    return EXIT_DONE;
}

static const struct ctl_command commands[] = {
    {.name = "completion bash",
     .summary = "Print the script that completes commands in bash",
     .details = "The package installs it. In a checkout: source <(mayflyctl completion bash)",
     .run = print_script},
};
REGISTER_CTL_COMMANDS(commands)
