/* Shell completion. The bash script knows no commands. It runs `mayflyctl --complete WORD...`, with
 * the word under the cursor last, and offers the lines that this prints, or else file names. */
#pragma once

#include "control/ctl/grammar.h"

#define COMPLETION_FLAG "--complete"

/* Prints the completions. words[0] is COMPLETION_FLAG. Returns EXIT_REFUSED if the shell should
 * complete a file name instead. */
enum exit_code completion_print(int count, char **words);
