/* The commands that stand in for ethtool, ss and ip neighbour. */
#include "control/ctl/client.h"
#include "control/ctl/display.h"

static enum exit_code take_page(struct follower *follower, json_t *page, struct bytes raw)
{
    (void)follower, (void)raw;
    if (page)
        display_page(page);
    else
        display_progress(-1);
    return EXIT_DONE;
}

static enum exit_code list_connections(json_t *request, json_t **result)
{
    (void)result;
    json_t *summary;
    enum exit_code code = client_follow(request, &(struct follower){.take = take_page}, &summary);
    if (code == EXIT_DONE)
        display_end_pages();
    json_int_t limit = ctl_number(request, "limit"), count = ctl_number(summary, "connections");
    if (limit && count > limit && !display_as_json)
        display_error("%lld of %lld connections are shown", limit, count);
    json_decref(summary);
    return code;
}

static const struct ctl_command commands[] = {
    {.name = "port",
     .summary = "Show the link, queues, offloads, and NIC and drop counters",
     .options = {{.name = "all",
                  .value = NULL,
                  .help = "Also the counters that are zero",
                  .letter = 'a'}}},
    {.name = "port reset", .summary = "Reset the NIC; connections survive"},
    {.name = "arp", .summary = "Show the dataplane's neighbours"},
    {.name = "conn list",
     .summary = "Show connections, with TCP's state, RTT and windows",
     .details = "The windows, and what is queued for the peer, are in bytes. A client of a kernel "
                "socket is "
                "listed without TCP's figures, which ss -ti has.",
     .arguments = {{.name = "peer",
                    .value = "ADDRESS[:PORT]",
                    .help = "Only this peer's",
                    .flags = CTL_OPTIONAL}},
     .options = {{.name = "sort",
                  .value = "peer|rtt|retransmits|queued|idle",
                  .help = "By address, or with the highest first",
                  .initial = "peer"},
                 {.name = "limit",
                  .value = "N",
                  .help = "Only the first so many",
                  .min = 1,
                  .max = INT32_MAX,
                  .letter = 'n'}},
     .run = list_connections,
     .example = "conn list --sort retransmits -n 10"},
    {.name = "conn kill",
     .summary = "Reset a connection, or all those of an address",
     .arguments = {{.name = "peer",
                    .value = "ADDRESS[:PORT]",
                    .help = "The peer, as conn list shows it"}},
     .example = "conn kill 192.0.2.7:41234"},
};
REGISTER_CTL_COMMANDS(commands)
