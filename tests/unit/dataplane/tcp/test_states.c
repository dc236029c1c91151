/* Every state against every kind of segment (RFC 9293 3.10.7, with RFC 5961 and 7323). */
#include <stdio.h>

#include "tests/unit/dataplane/tcp/script.h"

enum state {
    CLOSED,
    LISTEN,
    SYN_SENT,
    SYN_RECEIVED,
    ESTABLISHED,
    FIN_WAIT_1,
    FIN_WAIT_2,
    CLOSE_WAIT,
    CLOSING,
    LAST_ACK,
    TIME_WAIT,
    STATES
};

static const struct {
    const char *code, *name;
    uint32_t peer_next, our_next; /* the sequence numbers that each side has reached */
} states[STATES] = {
    {"CL", "CLOSED", 1, 1},       {"LI", "CLOSED", 1, 1},      {"SS", "SYN-SENT", 1, 1},
    {"SR", "SYN-RECEIVED", 1, 1}, {"ES", "ESTABLISHED", 1, 1}, {"F1", "FIN-WAIT-1", 1, 2},
    {"F2", "FIN-WAIT-2", 1, 2},   {"CW", "CLOSE-WAIT", 2, 1},  {"CG", "CLOSING", 2, 2},
    {"LA", "LAST-ACK", 2, 2},     {"TW", "TIME-WAIT", 2, 2},
};

/* A segment's numbers count from the next that each side would send. An outcome is the new state,
 * then the answer: none (.), Ack, Reset, or Syn-ack; then + if data was delivered. */
static const struct row {
    const char *name;
    struct peer_segment peer_segment;
    const char *outcomes;
} rows[] = {
    // clang-format off
    /*            CL    LI    SS    SR    ES    F1    F2    CW    CG    LA    TW */
    {"no flags", {0},
                 "CLR   CL.   SS.   SR.   ES.   F1.   F2.   CW.   CG.   LA.   TW.   "},
    {"SYN", {TCP_SYN},
                 "CLR   SRS   SRS   SRA   ESA   F1A   F2A   CWA   CGA   LAA   SRS   "},
    {"the first SYN again", {TCP_SYN, -1U},
                 "CLR   SRS   SRS   SRS   ESA   F1A   F2A   CWA   CGA   LAA   TWA   "},
    {"SYN and FIN", {TCP_SYN | TCP_FIN},
                 "CLR   CL.   SRS   SRA   ESA   F1A   F2A   CWA   CGA   LAA   TWA   "},
    {"SYN-ACK", {TCP_SYN | TCP_ACK},
                 "CLR   CLR   ESA   SRA   ESA   F1A   F2A   CWA   CGA   LAA   TWA   "},
    {"ACK of all", {TCP_ACK},
                 "CLR   CLR   SS.   ES.   ES.   F2.   F2.   CW.   TW.   CL.   TW.   "},
    {"ACK of all but one", {TCP_ACK, 0, -1U},
                 "CLR   CLR   SSR   SRR   ES.   F1.   F2.   CW.   CG.   LA.   TW.   "},
    {"ACK of the future", {TCP_ACK, 0, 1, 10},
                 "CLR   CLR   SSR   SRR   ESA   F1A   F2A   CWA   CGA   LAA   TWA   "},
    {"ACK of the distant past", {TCP_ACK, 0, -5000000U, 10},
                 "CLR   CLR   SSR   SRR   ESA   F1A   F2A   CWA   CGA   LAA   TWA   "},
    {"keepalive", {TCP_ACK, -1U},
                 "CLR   CLR   SS.   SRA   ESA   F1A   F2A   CWA   CGA   LAA   TWA   "},
    {"data", {TCP_ACK, 0, 0, 10},
                 "CLR   CLR   SS.   ESA+  ESA+  CLR   CLR   CW.   TW.   CL.   TW.   "},
    {"data that leaves our last number open", {TCP_ACK, 0, -1U, 10},
                 "CLR   CLR   SSR   SRR   ESA+  F1A   CLR   CW.   CG.   LA.   TW.   "},
    {"data without ACK", {TCP_PSH, 0, 0, 10},
                 "CLR   CL.   SS.   SR.   ES.   F1.   F2.   CW.   CG.   LA.   TW.   "},
    {"data after a gap", {TCP_ACK, 10, 0, 10},
                 "CLR   CLR   SS.   ESA   ESA   CLR   CLR   CW.   TW.   CL.   TW.   "},
    {"old data", {TCP_ACK, -20U, 0, 10},
                 "CLR   CLR   SS.   SRA   ESA   F1A   F2A   CWA   CGA   LAA   TWA   "},
    {"data past the window", {TCP_ACK, 3000000, 0, 10},
                 "CLR   CLR   SS.   SRA   ESA   F1A   F2A   CWA   CGA   LAA   TWA   "},
    {"data with an old timestamp", {TCP_ACK, 0, 0, 10, .timestamp_change_ms = -5000},
                 "CLR   CLR   SS.   SRA   ESA   F1A   F2A   CWA   CGA   LAA   TWA   "},
    {"FIN", {TCP_FIN | TCP_ACK},
                 "CLR   CLR   SS.   CWA   CWA   TWA   TWA   CW.   TW.   CL.   TW.   "},
    {"FIN that crosses ours", {TCP_FIN | TCP_ACK, 0, -1U},
                 "CLR   CLR   SSR   SRR   CWA   CGA   TWA   CW.   CG.   LA.   TW.   "},
    {"FIN one number back", {TCP_FIN | TCP_ACK, -1U},
                 "CLR   CLR   SS.   ESA   ESA   F2A   F2A   CWA   TWA   CL.   TWA   "},
    {"FIN with data", {TCP_FIN | TCP_ACK, 0, 0, 10},
                 "CLR   CLR   SS.   CWA+  CWA+  CLR   CLR   CW.   TW.   CL.   TW.   "},
    {"FIN after a gap", {TCP_FIN | TCP_ACK, 10},
                 "CLR   CLR   SS.   ESA   ESA   F2A   F2A   CW.   TW.   CL.   TW.   "},
    {"RST", {TCP_RST},
                 "CL.   CL.   SS.   CL.   CL.   CL.   CL.   CL.   CL.   CL.   CL.   "},
    {"RST with ACK", {TCP_RST | TCP_ACK},
                 "CL.   CL.   CL.   CL.   CL.   CL.   CL.   CL.   CL.   CL.   CL.   "},
    {"RST inside the window", {TCP_RST | TCP_ACK, 1, 1},
                 "CL.   CL.   SS.   SRA   ESA   F1A   F2A   CWA   CGA   LAA   TWA   "},
    {"RST before the window", {TCP_RST, -5U, 0, 10},
                 "CL.   CL.   SS.   SR.   ES.   F1.   F2.   CW.   CG.   LA.   TW.   "},
    {"RST past the window", {TCP_RST, 3000000},
                 "CL.   CL.   SS.   SR.   ES.   F1.   F2.   CW.   CG.   LA.   TW.   "},
    // clang-format on
};

enum { OUTCOME_WIDTH = 6 };

static void reach(enum state state)
{
    if (state == CLOSED)
        script.our_port++;
    if (state == SYN_SENT) {
        inject_arp(ARP_REPLY, PEER_ADDRESS, script.peer_mac, OUR_ADDRESS);
        user_connect();
    }
    if (state == SYN_RECEIVED)
        INJECT(TCP_SYN);
    if (state >= ESTABLISHED)
        establish();
    if (state == CLOSE_WAIT || state == LAST_ACK)
        INJECT(TCP_FIN | TCP_ACK, 1, 1);
    if (states[state].our_next == 2)
        user_close();
    if (state == FIN_WAIT_2)
        INJECT(TCP_ACK, 1, 2);
    if (state == CLOSING || state == TIME_WAIT)
        INJECT(TCP_FIN | TCP_ACK, 1, state == CLOSING ? 1 : 2);
    take_all_segments();
    assert_string_equal(report().state, states[state].name);
}

static char answer(void)
{
    if (script.sent_taken == script.sent_count)
        return '.';
    uint8_t flags = take_frame()->flags;
    if (script.sent_taken != script.sent_count)
        return '2';
    if (flags & TCP_RST)
        return 'R';
    if (flags == TCP_ACK)
        return 'A';
    return flags == (TCP_SYN | TCP_ACK) ? 'S' : '?';
}

static bool behaves(const struct row *row, enum state state)
{
    script_set_up(NULL);
    reach(state);
    struct peer_segment peer_segment = row->peer_segment;
    peer_segment.sequence += states[state].peer_next;
    peer_segment.ack += states[state].our_next;
    inject_segment(peer_segment);
    enum state after = CLOSED;
    while (strcmp(states[after].name, report().state) != 0)
        after++;
    char outcome[OUTCOME_WIDTH + 1];
    snprintf(outcome, sizeof outcome, "%.2s%c%c  ", states[after].code, answer(),
             script.received ? '+' : ' ');
    script_tear_down(NULL);
    const char *expected = row->outcomes + (size_t)state * OUTCOME_WIDTH;
    bool right = memcmp(outcome, expected, OUTCOME_WIDTH) == 0;
    if (!right)
        print_error("%s in %s: %s instead of %.4s\n", row->name, states[state].code, outcome,
                    expected);
    return right;
}

static void test_each_state_against_each_segment(void **unused)
{
    (void)unused;
    unsigned wrong = 0;
    for (size_t i = 0; i < ARRAY_COUNT(rows); i++)
        for (enum state state = CLOSED; state < STATES; state++)
            wrong += !behaves(&rows[i], state);
    assert_int_equal(wrong, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_each_state_against_each_segment)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
