/* What has been sent and not yet acknowledged: when it left, and what has become of it.
 *
 * The sequence space from `start` on is cut into flights, each sent at one time and in one state. A
 * burst is a single flight until a SACK or a retransmission splits it. The first few lie in the
 * struct itself, so requests and replies allocate nothing. */
#pragma once

#include "dataplane/tcp/segment.h"

enum { FLIGHTS_INLINE = 3, FLIGHTS_MAX = 768 };

enum flight_state { FLIGHT_IN_TRANSIT, FLIGHT_LOST, FLIGHT_SACKED, FLIGHT_STATES };

struct flight {
    uint64_t sent_ns;
    uint32_t end;
    uint8_t state;
    bool resent;
};

struct scoreboard {
    struct flight *flights;
    uint32_t start, end; /* SND.UNA and SND.NXT */
    uint32_t bytes[FLIGHT_STATES];
    uint16_t count, capacity;
    struct flight inline_flights[FLIGHTS_INLINE];
};

void scoreboard_init(struct scoreboard *board, uint32_t sequence);
/* Forgets all flights and frees their memory. */
void scoreboard_clear(struct scoreboard *board);
MUST_CHECK bool scoreboard_grow(struct scoreboard *board);

/* Makes room for one more flight. False at the limit, or if memory has run out. */
MUST_CHECK static inline bool scoreboard_reserve(struct scoreboard *board)
{
    return likely(board->count < board->capacity) || scoreboard_grow(board);
}

static inline uint32_t scoreboard_start_of(const struct scoreboard *board, unsigned index)
{
    return index ? board->flights[index - 1].end : board->start;
}

static inline uint32_t scoreboard_outstanding(const struct scoreboard *board)
{
    return board->end - board->start;
}

/* New data has left. There must be room. */
void scoreboard_add(struct scoreboard *board, uint32_t length, uint64_t now_ns);
/* Moves `start` up to `sequence`. */
void scoreboard_acknowledge(struct scoreboard *board, uint32_t sequence);

/* Cuts a flight in two at `sequence`, unless that is outside it or on its edge. False if there is
 * no room. Pointers to flights do not survive it. */
MUST_CHECK bool scoreboard_split(struct scoreboard *board, unsigned index, uint32_t sequence);
void scoreboard_mark(struct scoreboard *board, unsigned index, enum flight_state state);
/* Joins neighbours that differ in nothing that matters. */
void scoreboard_compact(struct scoreboard *board);
/* Makes all one lost flight, forgetting SACKs, which a peer may go back on (RFC 2018 8). */
void scoreboard_lose_all(struct scoreboard *board);
