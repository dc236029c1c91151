/* A full-screen terminal display. The terminal is restored when the program exits or is suspended,
 * but not after SIGKILL. */
#pragma once

#include "core/base/base.h"

/* Enters the full-screen display. Returns false if standard output is not a capable terminal. */
MUST_CHECK bool screen_open(void);
void screen_close(void);

/* Replaces the screen's content with these ASCII lines, truncated to the terminal's size. */
void screen_draw(const char *text);
/* Whether the user has pressed q. */
bool screen_is_dismissed(void);
