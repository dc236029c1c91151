/* The whole terminal, for a live display. Whatever ends or stops the program, short of SIGKILL,
 * gives the terminal back as it was. */
#pragma once

#include "core/base/base.h"

/* False if standard output is no terminal that can do it. */
MUST_CHECK bool screen_open(void);
void screen_close(void);

/* Replaces what is shown with these lines of ASCII, cut to the terminal's size. */
void screen_draw(const char *text);
/* Whether q has been pressed. */
bool screen_is_dismissed(void);
