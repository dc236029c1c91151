/* `mayflyctl status`, `shard list`, `script kill` and `shutdown`. */
#include "control/ctl/client.h"
#include "control/ctl/display.h"

static enum exit_code shut_down(json_t *request, json_t **result)
{
    static const char *const options[] = {"save", "nosave", "now", "force"};
    if (ctl_switch(request, "save") && ctl_switch(request, "nosave")) {
        display_error("--save and --nosave exclude each other");
        return EXIT_USAGE;
    }
    json_t *words = json_pack("[s]", "shutdown");
    for (size_t i = 0; i < ARRAY_COUNT(options); i++)
        if (ctl_switch(request, options[i]))
            json_array_append_new(words, json_string(options[i]));
    enum exit_code code = client_run(words);
    if (code != EXIT_DONE)
        return code;
    client_await_exit();
    *result = json_pack("{s:b}", "stopped", true);
    return EXIT_DONE;
}

static enum exit_code kill_script(json_t *request, json_t **result)
{
    (void)request;
    client_is_quiet = true;
    enum exit_code code = client_run(json_pack("[s,s]", "script", "kill"));
    if (code == EXIT_REFUSED && strstr(client_last_refusal(), "FUNCTION KILL"))
        code = client_run(json_pack("[s,s]", "function", "kill"));
    const char *refusal = client_last_refusal();
    if (code == EXIT_DONE)
        *result = json_pack("{s:b}", "killed", true);
    else if (code == EXIT_REFUSED)
        display_error("%s", strstr(refusal, "NOTBUSY") ? "no long script is running"
                            : strstr(refusal, "UNKILLABLE")
                                ? "the script has written, and would be left half done; wait for "
                                  "it, or use 'shutdown --nosave'"
                                : refusal);
    return code;
}

static const struct ctl_command commands[] = {
    {.name = "status", .summary = "Show the server, its device, and each core's work"},
    {.name = "shard list",
     .summary = "Show each shard's keys, timers and table",
     .details = "A shard is shown as held if its lock stayed busy for about 20 ms, as during a "
                "long script."},
    {.name = "script kill",
     .summary = "Kill long-running scripts or functions that have not written",
     .run = kill_script},
    {.name = "shutdown",
     .summary = "Stop the server, and wait until it has exited",
     .details = "Like SHUTDOWN, this waits for replicas to catch up, and saves a snapshot if there "
                "are save points. If the save fails, the server keeps running.",
     .options =
         {{.name = "save", .help = "Save a snapshot even without save points"},
          {.name = "nosave",
           .help = "Do not save a snapshot; this also works during a script that cannot be killed"},
          {.name = "now", .help = "Do not wait for replicas"},
          {.name = "force", .help = "Stop even if the files cannot be written"}},
     .run = shut_down},
};
REGISTER_CTL_COMMANDS(commands)
