#include "control/ctl/secret.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

json_t *secret_read(FILE *input, const char *prompt)
{
    if (isatty(fileno(input))) {
        const char *typed = getpass(prompt);
        return typed ? json_string_nocheck(typed) : NULL;
    }
    char *line = NULL;
    json_t *value = getline(&line, &(size_t){0}, input) > 0
                        ? json_stringn_nocheck(line, strcspn(line, "\r\n"))
                        : NULL;
    free(line);
    return value;
}
