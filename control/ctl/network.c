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
    enum exit_code code = client_follow(request, &(struct follower){take_page}, &summary);
    if (code == EXIT_DONE)
        display_end_pages();
    json_int_t limit = ctl_number(request, "limit"), count = ctl_number(summary, "connections");
    if (limit && count > limit && !display_as_json)
        display_error("%lld of %lld connections are shown", limit, count);
    json_decref(summary);
    return code;
}

static const struct ctl_command commands[] = {
    {"port", "Show the link, queues, offloads, and NIC and drop counters",
     .options = {{"all", NULL, "Also the counters that are zero", .letter = 'a'}}},
    {"port reset", "Reset the NIC; connections survive"},
    {"arp", "Show the dataplane's neighbours"},
    {"conn list", "Show connections, with TCP's state, RTT and windows",
     "The windows, and what is queued for the peer, are in bytes. A client of a kernel socket is "
     "listed without TCP's figures, which ss -ti has.",
     .arguments = {{"peer", "ADDRESS[:PORT]", "Only this peer's", CTL_OPTIONAL}},
     .options = {{"sort", "peer|rtt|retransmits|queued|idle",
                  "By address, or with the highest first", .initial = "peer"},
                 {"limit", "N", "Only the first so many", .min = 1, .max = INT32_MAX,
                  .letter = 'n'}},
     .run = list_connections, .example = "conn list --sort retransmits -n 10"},
    {"conn kill", "Reset a connection, or all those of an address",
     .arguments = {{"peer", "ADDRESS[:PORT]", "The peer, as conn list shows it"}},
     .example = "conn kill 192.0.2.7:41234"},
};
REGISTER_CTL_COMMANDS(commands)
