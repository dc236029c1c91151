/* Completion. The shell's script knows no command: it runs `mayflyctl --complete WORD...`, with the
 * word under the cursor last, and offers the lines that come back, or else file names. */
#pragma once

#include "control/ctl/grammar.h"

#define COMPLETION_FLAG "--complete"

/* words[0] is that flag. Returns EXIT_REFUSED where a file name belongs. */
enum exit_code completion_print(int count, char **words);
