#include "control/ctl/screen.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

/* Escape sequences that enter and leave the alternate screen, with no cursor and no line
 * wrapping. */
static const char enter_sequence[] = "\033[?1049h\033[?25l\033[?7l",
                  leave_sequence[] = "\033[?7h\033[?25h\033[?1049l";

static struct termios usual_mode;
static bool has_keyboard;
static volatile sig_atomic_t is_taken;

static void take(void)
{
    struct termios mode = usual_mode;
    mode.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    mode.c_cc[VMIN] = mode.c_cc[VTIME] = 0;
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &mode);
    is_taken = true;
    (void)!write(STDOUT_FILENO, enter_sequence, sizeof enter_sequence - 1);
}

void screen_close(void)
{
    if (!is_taken)
        return;
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSAFLUSH, &usual_mode);
    (void)!write(STDOUT_FILENO, leave_sequence, sizeof leave_sequence - 1);
    is_taken = false;
}

/* Restores the terminal and performs the signal's default action. raise returns only if the process
 * was suspended and then continued. */
static void on_signal(int number)
{
    bool was_taken = is_taken;
    screen_close();
    struct sigaction ours;
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, &ours);
    (void)raise(number);
    sigaction(number, &ours, NULL);
    if (was_taken)
        take();
}

bool screen_open(void)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP};
    const char *kind = getenv("TERM");
    if (!isatty(STDOUT_FILENO) || !kind || strcmp(kind, "dumb") == 0)
        return false;
    has_keyboard = tcgetattr(STDIN_FILENO, &usual_mode) == 0;
    for (size_t i = 0; i < ARRAY_COUNT(signals); i++)
        sigaction(signals[i],
                  &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_NODEFER | SA_RESTART},
                  NULL);
    take();
    return true;
}

void screen_draw(const char *text)
{
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    printf("\033[H");
    for (unsigned row = 0; *text && (row < size.ws_row || !size.ws_row); row++) {
        size_t length = strcspn(text, "\n");
        printf("%s\033[2K%.*s", row ? "\n" : "",
               (int)(size.ws_col ? MIN(length, size.ws_col) : length), text);
        text += length + (text[length] == '\n');
    }
    printf("\033[J");
    (void)fflush(stdout);
}

bool screen_is_dismissed(void)
{
    for (char key; has_keyboard && read(STDIN_FILENO, &key, 1) == 1;)
        if (key == 'q' || key == 'Q')
            return true;
    return false;
}
